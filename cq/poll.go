package cq

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/link"
)

// Runs of empty polls are bounded by count, since a spin stops the clock of
// testing/synctest.
const (
	// yieldEvery is longer than a round trip on loopback UDP (about 30
	// polls), so a ping-pong never pays for the scheduler.
	yieldEvery = 128
	sleepAfter = 4 * yieldEvery
	// longestSpin ends a wait's spin although packets keep moving.
	longestSpin = 16 * yieldEvery

	shortestNap = 10 * time.Microsecond
	longestNap  = time.Millisecond
	// A caller that stays away this long between polls is not spinning.
	spinGap = 100 * time.Microsecond
)

// A Poller drives a device's link on behalf of its completion queues. They
// share one count of empty polls, so that a loop over many queues backs off
// only when all of them are idle.
type Poller struct {
	driver link.Driver
	spin   int

	activity atomic.Uint32 // the driver's, at the last empty poll
	empties  atomic.Uint32
	spinning atomic.Bool // a Wait is driving the link

	mu       sync.Mutex // guards what follows
	napsFrom time.Time  // when this run of naps began
	lastPoll time.Time
	spare    *time.Timer
}

// NewPoller returns a poller whose waits make up to info.Spin empty polls of driver
// before they park.
func NewPoller(driver link.Driver, info link.Info) *Poller {
	return &Poller{driver: driver, spin: info.Spin}
}

// Poll gives sink at most limit completions, driving the link if there are
// none. With backOff, a long run of empty polls yields and then naps.
func (q *Queue) Poll(limit int, backOff bool, sink abi.Sink) (int, error) {
	p := q.poller
	if !q.ready.Load() {
		activity := p.driver.Poll()
		if !q.ready.Load() && (!backOff || !q.idle(activity)) {
			return 0, nil
		}
	}
	n, err := q.take(limit, sink)
	if n > 0 && p.empties.Load() != 0 {
		p.empties.Store(0)
	}
	return n, err
}

// idle counts an empty poll, and reports whether it has paused the caller.
func (q *Queue) idle(activity uint32) bool {
	p := q.poller
	if activity != p.activity.Load() {
		p.activity.Store(activity)
		p.empties.Store(0)
		return false
	}
	switch empties := p.empties.Add(1); {
	case empties >= sleepAfter:
		q.nap(empties == sleepAfter)
	case empties%yieldEvery == 0:
		runtime.Gosched()
	default:
		return false
	}
	return true
}

// nap sleeps for an eighth of the time already spent napping, so that a spin
// never overshoots by much what it waits for.
func (q *Queue) nap(first bool) {
	p := q.poller
	now := time.Now()
	p.mu.Lock()
	spinning := !first && now.Sub(p.lastPoll) < spinGap
	p.lastPoll = now
	if !spinning {
		p.napsFrom = now
		p.mu.Unlock()
		return
	}
	d := min(max(now.Sub(p.napsFrom)/8, shortestNap), longestNap)
	timer := p.spare
	p.spare = nil
	p.mu.Unlock()

	if timer == nil {
		timer = time.NewTimer(d)
	} else {
		timer.Reset(d)
	}
	p.driver.Rest()
	q.sleep(nil, timer.C)
	timer.Stop()

	p.mu.Lock()
	p.spare, p.lastPoll = timer, time.Now()
	p.mu.Unlock()
}

// Wait is Poll that returns only with a completion, a failure of the queue or
// the end of ctx. Completions that are ready win over a context that is done.
func (q *Queue) Wait(ctx context.Context, limit int, sink abi.Sink) (int, error) {
	for spun := false; ; spun = true {
		if n, err := q.take(limit, sink); n > 0 || err != nil {
			return n, err
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if spun {
			q.sleep(ctx.Done(), nil)
		} else {
			q.spin()
		}
	}
}

// spin drives the link while a completion may be near. One waiter per device
// does so; more would only keep runnable goroutines off the processors.
func (q *Queue) spin() {
	p := q.poller
	if p.spinning.Swap(true) {
		return
	}
	defer p.spinning.Store(false)
	activity, empties := p.driver.Poll(), 0
	for i := 1; !q.ready.Load(); i++ {
		if empties >= p.spin || i == longestSpin {
			p.driver.Rest()
			return
		}
		if i%yieldEvery == 0 {
			runtime.Gosched()
		}
		empties++
		if now := p.driver.Poll(); now != activity {
			activity, empties = now, 0
		}
	}
}

// sleep parks until q may be ready or either channel is. The caller must then
// call take, which passes the signal on.
func (q *Queue) sleep(done <-chan struct{}, timeout <-chan time.Time) {
	q.mu.Lock()
	if q.ready.Load() {
		q.mu.Unlock()
		return
	}
	q.sleepers++
	q.mu.Unlock()
	select {
	case <-q.wake:
	case <-done:
	case <-timeout:
	}
	q.poller.driver.Resume()
	q.mu.Lock()
	q.sleepers--
	q.mu.Unlock()
}
