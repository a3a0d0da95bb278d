package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/sim"
)

const (
	// roundLength is long enough to make the filling and draining of a
	// stream's window negligible.
	roundLength   = 250 * time.Millisecond
	longestWarmUp = 50 * time.Millisecond
)

// A partner is the server as the client's side sees it, wherever it runs.
type partner interface {
	// begin returns once the server is ready for a round.
	begin(ctx context.Context, seed uint64) error
	// finish has the server verify a round of ops operations. It returns the
	// allocations that the round caused outside this process.
	finish(ctx context.Context, ops uint64) (allocs uint64, err error)
	close() error
}

// A local is a server in this process.
type local struct{ end }

func (l local) begin(_ context.Context, seed uint64) error {
	l.prepare(seed)
	return nil
}

func (l local) finish(ctx context.Context, ops uint64) (uint64, error) { return 0, l.verify(ctx, ops) }

// A trial is one measurement under way.
type trial struct {
	spec   spec
	test   *test
	client client
	server partner      // nil if the client works alone
	step   func() error // that of an active server in this process, or nil
	abort  context.CancelCauseFunc
}

// measure runs s for about d, not counting set-up, warm-up and verification.
// The connect test takes as long as it takes.
func measure(ctx context.Context, s spec, d time.Duration) (outcome, error) {
	test := findAny(s.Test)
	if test.kind == lifetime {
		return measureConnect(ctx, s)
	}
	return measureTest(ctx, test, s, d)
}

func measureTest(ctx context.Context, test *test, s spec, d time.Duration) (result, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	t := &trial{spec: s, test: test, abort: abort}
	r, err := t.run(ctx, d)
	// Not deferred: after a panic inside a device, closing it would wait for
	// its lock and turn the panic into a hang.
	return r, errors.Join(err, t.close())
}

func (t *trial) run(ctx context.Context, d time.Duration) (result, error) {
	if err := t.open(ctx); err != nil {
		return result{}, err
	}
	var warmUp, total tally
	if err := t.round(ctx, min(d/5, longestWarmUp), &warmUp); err != nil {
		return result{}, err
	}
	for total.elapsed < d {
		if err := t.round(ctx, min(d-total.elapsed, roundLength), &total); err != nil {
			return result{}, err
		}
	}
	return newResult(t.spec, t.test.kind, &total), nil
}

// open makes and connects the ends. After an error, close is still needed.
func (t *trial) open(ctx context.Context) error {
	defer t.watch().Stop()
	var fabric transport.Network
	if t.spec.Net == netSim {
		fabric = sim.New(nil)
	}
	c, err := t.test.client(t.spec, fabric)
	if err != nil {
		return err
	}
	t.client = c
	switch {
	case t.test.server == nil:
		return nil
	case t.spec.Net == netSim:
		return t.openLocal(fabric)
	}
	p, err := startPeer(ctx, t.abort)
	if err != nil {
		return err
	}
	t.server = p
	peer, err := p.open(ctx, t.spec, c.card())
	if err != nil {
		return err
	}
	return c.connect(peer)
}

func (t *trial) openLocal(fabric transport.Network) error {
	server, err := t.test.server(t.spec, fabric)
	if err != nil {
		return err
	}
	t.server = local{server}
	if a, ok := server.(active); ok {
		t.step = a.step
	}
	if err := server.connect(t.client.card()); err != nil {
		return err
	}
	return t.client.connect(server.card())
}

// round runs and verifies one round of length d, and adds it to sum.
func (t *trial) round(ctx context.Context, d time.Duration, sum *tally) error {
	defer t.watch().Stop()
	seed := rand.Uint64()
	t.client.prepare(seed)
	if t.server != nil {
		if err := t.server.begin(ctx, seed); err != nil {
			return err
		}
	}

	m := newMeter(ctx, d, t.step, &sum.trips)
	before := mallocs()
	m.start = time.Now()
	err := t.client.run(m)
	elapsed := time.Since(m.start)
	allocs := mallocs() - before
	if err != nil {
		return err
	}
	sum.ops, sum.elapsed, sum.allocs = sum.ops+m.ops, sum.elapsed+elapsed, sum.allocs+allocs

	if t.server != nil {
		allocs, err := t.server.finish(ctx, m.ops)
		if err != nil {
			return err
		}
		sum.allocs += allocs
	}
	return t.client.verify(ctx, m.ops)
}

// watch aborts the trial unless the timer is stopped in time. It allows for
// the least that a round can move, at 10 MB/s.
func (t *trial) watch() *time.Timer {
	const base, perByte = 30 * time.Second, 100 * time.Nanosecond
	bytes := float64(t.spec.Size) * float64(t.spec.QPs) * float64(t.spec.Chain)
	return watch(t.abort, base+time.Duration(min(bytes*float64(perByte), float64(24*time.Hour))))
}

func watch(abort context.CancelCauseFunc, limit time.Duration) *time.Timer {
	return time.AfterFunc(limit, func() { abort(fmt.Errorf("stalled: gave up after %v", limit.Round(time.Second))) })
}

func (t *trial) close() error {
	var err error
	if t.server != nil {
		err = t.server.close()
	}
	if t.client != nil {
		err = errors.Join(err, t.client.close())
	}
	return err
}

// mallocs returns the number of heap objects that this process has allocated.
func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}
