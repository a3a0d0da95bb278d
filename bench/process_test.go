package main

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// twoProcessSpecs returns one spec for each test that has a peer process.
func twoProcessSpecs() map[string]spec {
	specs := map[string]spec{}
	for _, sec := range overview() {
		for _, s := range sec.specs {
			if s.Net == netUDP || s.Net == netTCP {
				specs[s.Test] = s
			}
		}
	}
	return specs
}

func openTrial(t *testing.T, s spec) (context.Context, *trial) {
	ctx, abort := context.WithCancelCause(t.Context())
	tr := &trial{rig: new(rig), spec: s, test: findAny(s.Test), abort: abort}
	require.NoError(t, tr.open(ctx))
	return ctx, tr
}

// A peer's standard input also closes when its parent is killed, so this shows
// both that a busy peer never outlives its parent and that the client notices.
func TestPeerExitEndsAnEndlessRound(t *testing.T) {
	for name, s := range twoProcessSpecs() {
		t.Run(name, func(t *testing.T) {
			ctx, tr := openTrial(t, s)
			p := tr.server.(*process)
			tr.client.prepare(1)
			require.NoError(t, p.begin(ctx, 1))
			hangUp := sync.OnceValue(p.stdin.Close) // the first time that the client waits
			m := newMeter(ctx, time.Hour, hangUp, &tally{shares: make([]uint64, s.QPs)})
			m.start = time.Now()
			assert.Error(t, tr.client.run(m))
			<-p.exited
			assert.ErrorIs(t, context.Cause(ctx), errHungUp)
			assert.NoError(t, tr.close())
		})
	}
}

func TestPeerReportsWrongData(t *testing.T) {
	for _, name := range []string{"write_bw", "udp_bw", "tcp_bw", "udp_lat", "tcp_lat"} {
		t.Run(name, func(t *testing.T) {
			ctx, tr := openTrial(t, twoProcessSpecs()[name])
			tr.client = &meddler{client: tr.client, warm: true, server: new(end), meddle: func(c client, _ end, m *meter) error {
				c.(interface{ memory() *payload }).memory().src[5] ^= 1
				return c.run(m)
			}}
			assert.ErrorIs(t, tr.round(ctx, time.Millisecond, new(tally)), errHungUp)
			assert.ErrorContains(t, tr.close(), "peer process: exit status 1: wrong data: byte 5 of")
		})
	}
}

// A wasteful server allocates in each step.
type wasteful struct {
	solitary
	stepped chan struct{}
}

func (wasteful) prepare(uint64)                       {}
func (wasteful) verify(context.Context, uint64) error { return nil }

func (w wasteful) step() error {
	garbage = make([]byte, 64)
	select {
	case w.stepped <- struct{}{}:
	default:
	}
	return nil
}

func TestPeerAllocationsAreCounted(t *testing.T) {
	const steps = 1000
	ctx := t.Context()
	fromClient, toServer := io.Pipe()
	fromServer, toClient := io.Pipe()
	defer func() { assert.NoError(t, errors.Join(toServer.Close(), toClient.Close())) }()
	near, far := newControl(toServer), newControl(toClient)
	go func() { _ = near.listen(ctx, fromServer) }()
	go func() { _ = far.listen(ctx, fromClient) }()
	server, served := wasteful{stepped: make(chan struct{}, steps)}, make(chan error)
	go func() { served <- serveRound(ctx, far, server) }()

	p := conversation{near}
	require.NoError(t, p.begin(ctx, 1))
	for range steps {
		<-server.stepped
	}
	spent, err := p.finish(ctx, 1)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, spent.Allocs, uint64(steps))
	assert.NoError(t, <-served)
}
