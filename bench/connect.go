package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/sim"
)

// stallLimit is longer than a connect, a request or a disconnect takes to fail.
const stallLimit = time.Minute

// A connectTrial is one run of the connect test.
type connectTrial struct {
	rig    *rig
	client *dialer
	server interface { // an acceptor, here or in a process
		report(context.Context) (hostReport, error)
		close() error
	}
}

func (g *rig) measureConnect(ctx context.Context, s spec) (r connectResult, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	watchdog := watch(abort, stallLimit)
	defer watchdog.Stop()
	t := connectTrial{rig: g}
	if err = t.open(ctx, abort, s, func() { watchdog.Reset(stallLimit) }); err == nil {
		r, err = t.run(ctx)
	}
	return r, errors.Join(err, t.close()) // not deferred, as in measureTest
}

// open makes both sides. After an error, close is still needed.
func (t *connectTrial) open(ctx context.Context, abort context.CancelCauseFunc, s spec, progress func()) error {
	dial := func(h *host, server cm.Addr) {
		t.client = &dialer{host: h, server: server, progress: progress}
		h.idleGoroutines = countGoroutines()
	}
	if s.Net == netSim {
		fabric := sim.New(nil)
		a, err := newAcceptor(s, fabric)
		if err != nil {
			return err
		}
		t.server = a
		h, err := openHost(s, fabric)
		if err != nil {
			return err
		}
		dial(h, a.listener.Addr())
		a.start(ctx, abort)
		return nil
	}
	p, err := t.rig.startServer(ctx, abort)
	if err != nil {
		return err
	}
	t.server = p
	peer, err := p.open(ctx, s, card{})
	if err != nil {
		return err
	}
	h, err := openHost(s, nil)
	if err == nil {
		dial(h, peer.Listener)
	}
	return err
}

func (t *connectTrial) run(ctx context.Context) (r connectResult, err error) {
	d, messages := t.client, newTransfer(t.client)
	r = connectResult{spec: d.spec, Loss: d.spec.Loss}
	for _, phase := range []struct {
		run     func(context.Context) error
		seconds *float64
	}{{d.connect, &r.ConnectS}, {messages.run, &r.TransferS}, {d.disconnect, &r.DisconnectS}} {
		start := time.Now()
		if err := phase.run(ctx); err != nil {
			return r, err
		}
		*phase.seconds = *figure(time.Since(start).Seconds())
	}

	// The server goes first: on the fabric its goroutines are this process's.
	if r.Server, err = t.server.report(ctx); err != nil {
		return r, err
	}
	if r.Client, err = d.settle(ctx); err != nil {
		return r, err
	}
	if r.Missing = messages.sent - messages.answered; r.Missing == 0 {
		err = checkCount("messages", r.Server.Received, messages.sent)
	} else if r.Loss == 0 {
		d.fail(r.Missing, fmt.Errorf("%d of %d messages had no answer", r.Missing, messages.sent))
	}
	if r.Failed = d.failed; d.firstFailure != nil {
		r.FirstFailure = d.firstFailure.Error()
	}
	return r, err
}

func (t *connectTrial) close() error {
	var err error
	if t.server != nil {
		err = t.server.close()
	}
	if t.client != nil {
		err = errors.Join(err, t.client.dev.Close())
	}
	return err
}
