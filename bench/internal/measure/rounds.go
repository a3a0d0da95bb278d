package measure

import (
	"math/rand/v2"
	"time"
)

const (
	// roundLength is long enough to make the filling and draining of a
	// stream's window negligible.
	roundLength   = 250 * time.Millisecond
	longestWarmUp = 50 * time.Millisecond
)

// work is what the ends of a test do in each round. Only run is required.
type work struct {
	// prepare readies the memory, in place of refilling it. Both ends get the same seed.
	prepare func(seed uint64)
	// run is the client's: at least one operation, and more while m asks for them. None is
	// outstanding when it returns nil. It must call yield whenever it waits for a step.
	run func(m *meter) error
	// step is the server's: it does what is ready, and does not wait for long. A server
	// without one is left alone until the round is over.
	step func() error
	// verify checks the outcome of ops operations, in place of checking the memory.
	// It is called on the server first.
	verify func(ops uint64) error
}

// measure does a warm-up and then rounds for the duration. A server does them until its client goes.
func (e *env) measure(w work) Result {
	m := newMeter(e)
	e.round(newMeter(e), min(e.duration/5, longestWarmUp), w)
	for e.err == nil && (e.isServer || m.elapsed < e.duration) {
		e.progress(m.elapsed)
		e.round(m, min(e.duration-m.elapsed, roundLength), w)
	}
	return m.result()
}

// round is either end's part of a round of about d, which the client adds to m:
//
//	client: seed         server: mark
//	(the clock runs)
//	client: mark         server: mark
//	client: operations   server: cost
//
// Marks cost no allocation, so the server counts its allocations between its two.
func (e *env) round(m *meter, d time.Duration, w work) {
	if w.prepare == nil {
		w.prepare = e.refill
	}
	if w.verify == nil {
		w.verify = e.check
	}
	if e.tamper != nil {
		e.tamper(&w)
	}
	if e.isServer {
		e.serveRound(w)
		return
	}
	defer e.watch(d).Stop()
	seed, before := rand.Uint64(), m.ops
	w.prepare(seed)
	e.Call(seed, nil)
	m.time(d, w.run)
	e.Call(nil, nil)
	var spent cost
	e.Call(m.ops-before, &spent)
	m.server = cost{m.server.Allocs + spent.Allocs, m.server.Resent + spent.Resent, m.server.CPU + spent.CPU}
	if e.err == nil && m.ops > before { // an idle round is not verified
		e.record(w.verify(m.ops - before))
	}
}

func (e *env) serveRound(w work) {
	var seed, ops uint64
	e.Receive(&seed)
	if e.err != nil {
		return
	}
	w.prepare(seed)
	if e.fabric != nil && !e.blocks { // one goroutine drives both ends
		e.fabric.step, w.step = w.step, nil
	}
	var spent cost
	e.charge(&spent, func() {
		e.Send(nil)
		for e.err == nil && w.step != nil && len(e.lines) == 0 && e.ctx.Err() == nil {
			e.err = w.step()
		}
		e.Receive(nil)
	})
	e.Call(nil, &ops)
	if e.err == nil && ops > 0 {
		e.record(w.verify(ops))
	}
	if e.fabric != nil {
		spent.Allocs = 0 // the client has counted those of this process
	}
	e.Send(spent)
}

// watch aborts work that should take d unless the timer is stopped or reset in time.
// It allows for the least that a round can move, at 10 MB/s.
func (e *env) watch(d time.Duration) *time.Timer {
	const base, perByte = 30 * time.Second, 100 * time.Nanosecond
	bytes := float64(e.Spec.Size) * float64(e.Spec.QPs) * float64(e.Spec.Chain)
	limit := d + base + time.Duration(min(bytes*float64(perByte), float64(24*time.Hour)))
	timer := e.abortAfter(limit, "stalled")
	e.keepAlive = func() { timer.Reset(limit) }
	return timer
}
