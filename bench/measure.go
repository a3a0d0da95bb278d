package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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
	// finish has the server verify a round of ops operations. It returns what
	// the round cost beyond what the client has counted.
	finish(ctx context.Context, ops uint64) (cost, error)
	close() error
}

// A local is a server in this process.
type local struct {
	end
	resent uint64 // before the round
}

func (l *local) begin(_ context.Context, seed uint64) error {
	l.prepare(seed)
	l.resent = resentBy(l.end)
	return nil
}

func (l *local) finish(ctx context.Context, ops uint64) (cost, error) {
	return cost{Resent: resentBy(l.end) - l.resent}, l.verify(ctx, ops)
}

// A rig is what the measurements of one command have in common.
type rig struct {
	duration time.Duration
	profiles profiles
	log      journal
	programs map[string]string // the paths of those peers that are to run
	remote   string            // the listener, if the servers are on another host
}

// A trial is one measurement under way.
type trial struct {
	rig    *rig
	spec   spec
	test   *test
	client client
	server partner      // nil if the client works alone
	step   func() error // that of an active server in this process, or nil
	abort  context.CancelCauseFunc
}

// measure runs s for about the duration, not counting set-up, warm-up and
// verification. The connect test takes as long as it takes.
func (g *rig) measure(ctx context.Context, s spec) (outcome, error) {
	g.log.progress(s, 0, g.duration)
	if o, ok := outsiders[s.Test]; ok {
		return g.measureOutsider(ctx, o, s)
	}
	release, err := confine(s)
	if err != nil {
		return nil, err
	}
	r, err := g.measureTest(ctx, findAny(s.Test), s)
	return r, errors.Join(err, release())
}

func (g *rig) measureTest(ctx context.Context, test *test, s spec) (r outcome, err error) {
	if test.kind == lifetime {
		return g.measureConnect(ctx, s)
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	t := &trial{rig: g, spec: s, test: test, abort: abort}
	if test.kind == rest {
		r, err = t.runIdle(ctx, g.duration)
	} else {
		r, err = t.run(ctx, g.duration)
	}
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
		t.rig.log.progress(t.spec, total.elapsed, d)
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
	p, err := t.rig.startServer(ctx, t.abort)
	if err != nil {
		return err
	}
	t.server = p
	peer, err := p.open(ctx, t.spec, c.card())
	if err != nil {
		return err
	}
	if err := c.connect(peer); err != nil {
		return err
	}
	if blocking, ok := c.(interface{ interrupt() }); ok {
		context.AfterFunc(ctx, blocking.interrupt)
	}
	return nil
}

func (t *trial) openLocal(fabric transport.Network) error {
	server, err := t.test.server(t.spec, fabric)
	if err != nil {
		return err
	}
	t.server = &local{end: server}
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

	if sum.shares == nil {
		sum.shares = make([]uint64, t.spec.QPs)
	}
	m := newMeter(ctx, d, t.step, sum)
	before := costSoFar(t.client)
	m.start = time.Now()
	err := t.client.run(m)
	elapsed := time.Since(m.start)
	sum.cost.add(costSince(before, t.client))
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	sum.ops, sum.elapsed = sum.ops+m.ops, sum.elapsed+elapsed

	if t.server != nil {
		spent, err := t.server.finish(ctx, m.ops)
		if err != nil {
			return err
		}
		sum.cost.add(spent)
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
