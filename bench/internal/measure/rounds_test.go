package measure

import (
	"cmp"
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// newPair returns two ends in this process, and what closes them.
func newPair(t *testing.T, s Spec) (client, server *env, closeBoth func()) {
	client = newEnv(t.Context(), s)
	server = newEnv(client.ctx, s)
	client.duration, server.isServer, server.abort = time.Millisecond, true, client.abort
	if s.Net == Sim {
		client.fabric = &fabric{Network: sim.New(nil)}
		server.fabric = client.fabric
	}
	near, far := net.Pipe()
	client.attach(near, near)
	server.attach(far, far)
	return client, server, func() { assert.NoError(t, errors.Join(near.Close(), client.Close(), server.Close())) }
}

// runPair runs both ends, and returns the client's result and the first failure.
func runPair(client, server *env, runClient func() (Result, error)) (Result, error) {
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		if _, err := server.Run(); err != nil {
			server.abort(err)
		}
	})
	defer client.abort(nil)
	r, err := runClient()
	return r, cmp.Or(context.Cause(client.ctx), err)
}

// A tampering is what a client does in place of each round but the warm-up, after
// which the buffers hold what was once the right data.
type tampering func(honest work, own, peer *env, m *meter) error

func measureTampered(t *testing.T, name string, tamper tampering) (Result, error) {
	s := Spec{Test: name, Net: cmp.Or(Find(name).Net, Sim), Size: 1000, MTU: verbs.MTU256, QPs: 2, Chain: 1}
	if name == "atomic_lat" {
		s.Size = CounterSize
	}
	client, server, closeBoth := newPair(t, s)
	defer closeBoth()
	warm := false
	client.tamper = func(w *work) {
		honest := *w
		if warm {
			w.run = func(m *meter) error { return tamper(honest, client, server, m) }
		}
		warm = true
	}
	return runPair(client, server, client.Run)
}

func TestVerificationCatchesWrongData(t *testing.T) {
	// flip changes one bit of what an end offers: its source, or a counter.
	flip := func(e *env, at func(n int) int) {
		b := e.src
		if e.Spec.Test == "atomic_lat" && e.isServer {
			b = e.dst
		}
		if len(b) > 0 {
			b[at(len(b))] ^= 1
		}
	}
	flipping := func(at func(int) int) tampering {
		return func(w work, own, peer *env, m *meter) error {
			flip(own, at)
			flip(peer, at)
			return w.run(m)
		}
	}
	for name, tamper := range map[string]tampering{
		"first byte wrong": flipping(func(int) int { return 0 }),
		"last byte wrong":  flipping(func(n int) int { return n - 1 }),
		"nothing moved": func(_ work, _, _ *env, m *meter) error {
			m.count(1)
			return nil
		},
		"source of another round": func(w work, _, _ *env, m *meter) error {
			w.prepare(1)
			return w.run(m)
		},
	} {
		for _, test := range Tests {
			// The ends of idle are those of write_bw, and connect has its own such test.
			if test.Kind == Lookup || test.Kind == Idle || test.Kind == Connections {
				continue
			}
			t.Run(name+"/"+test.Name, func(t *testing.T) {
				_, err := measureTampered(t, test.Name, tamper)
				assert.ErrorIs(t, err, errWrongData)
			})
		}
	}
}

func TestServersOfBaselinesCatchWrongData(t *testing.T) {
	for _, name := range []string{"udp_bw", "tcp_bw", "udp_lat", "tcp_lat"} {
		_, err := measureTampered(t, name, func(w work, own, _ *env, m *meter) error {
			own.src[5] ^= 1
			return w.run(m)
		})
		assert.ErrorContains(t, err, "wrong data: byte 5 of", name)
	}
}

func TestVerificationCatchesInflatedCounts(t *testing.T) {
	for _, name := range []string{"send_lat", "write_lat", "atomic_lat", "send_bw"} {
		_, err := measureTampered(t, name, func(w work, _, _ *env, m *meter) error {
			m.count(1)
			return w.run(m)
		})
		assert.ErrorContains(t, err, "the server counted", name)
	}
}

var garbage []byte

func TestAllocationsAreCounted(t *testing.T) {
	r, err := measureTampered(t, "read_lat", func(w work, _, _ *env, m *meter) error {
		err := w.run(m)
		for range 3 * m.ops {
			garbage = make([]byte, 64)
		}
		return err
	})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, r.Figures["allocs_per_op"], 3.0)
}

func TestPeerAllocationsAreCounted(t *testing.T) {
	const steps = 1000
	client, server, closeBoth := newPair(t, Spec{})
	defer closeBoth()
	var stepped atomic.Int64
	served := make(chan error)
	go func() {
		server.round(nil, 0, work{step: func() error {
			garbage = make([]byte, 64)
			stepped.Add(1)
			return nil
		}})
		served <- server.err
	}()
	m := newMeter(client)
	client.round(m, 0, work{run: func(*meter) error {
		for stepped.Load() < steps {
			runtime.Gosched()
		}
		return nil
	}})
	require.NoError(t, client.err)
	assert.GreaterOrEqual(t, m.server.Allocs, uint64(steps))
	assert.NoError(t, <-served)
}
