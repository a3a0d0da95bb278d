package link

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Every wait on a device goes through this file. It first polls the link, so that the goroutine which
// wants a packet is the one that reads it. It yields now and then, and at last it sleeps and leaves the link
// to the driver. Polls are bounded by count and not by time, since a spin stops a virtual clock.

const (
	// yieldEvery is longer than a round trip on loopback UDP (about 30 polls), so a
	// ping-pong never pays for the scheduler.
	yieldEvery = 128
	// A wait spins for at most longestSpin polls, however busy the link is.
	longestSpin = 16 * yieldEvery
	// A program's own loop naps after napAfter empty polls, unless it stays away for spinGap between two.
	napAfter                = 4 * yieldEvery
	spinGap                 = 100 * time.Microsecond
	shortestNap, longestNap = 10 * time.Microsecond, time.Millisecond
)

// A Flag is a condition that goroutines wait for, such as that a queue has entries. One that is ever set
// must come from [NewFlag]. Sleepers wake one at a time, so each that has woken must call Set again.
type Flag struct {
	set      atomic.Bool
	sleepers atomic.Int32
	wake     chan struct{}
}

// NewFlag returns one that is not set.
func NewFlag() Flag { return Flag{wake: make(chan struct{}, 1)} }

// IsSet reports whether the condition holds.
func (f *Flag) IsSet() bool { return f.set.Load() }

// Set says whether it does. It never blocks. Calls that disagree must not overlap.
func (f *Flag) Set(holds bool) {
	if holds != f.set.Load() {
		f.set.Store(holds)
	}
	if holds && f.sleepers.Load() > 0 {
		select {
		case f.wake <- struct{}{}:
		default:
		}
	}
}

// idle is how long a link has had nothing for those who poll it. They share one count, so that a loop
// over many queues backs off only when all of them are empty.
type idle struct {
	activity atomic.Uint32 // the driver's, at the last empty poll
	empties  atomic.Uint32
	spinning atomic.Bool // a wait is polling

	mu       sync.Mutex // guards what follows
	napsFrom time.Time  // when this run of naps began
	lastPoll time.Time
	spare    *time.Timer
}

// Poll does the network's work if the gate is free. It pauses only to let other threads run.
func (l *Link) Poll() {
	d := l.driver
	if d.reader != nil {
		d.reader.poll()
		return
	}
	d.clock.Sync()
	if d.behind.Load() {
		d.gate.Kick()
	}
}

// Found says that a poll has found what it wanted.
func (l *Link) Found() {
	if l.idle.empties.Load() != 0 {
		l.idle.empties.Store(0)
	}
}

// BackOff follows a poll of a program's own loop that has found nothing. After a long run of those it
// yields, and then it naps. A nap ends when f is set.
func (l *Link) BackOff(f *Flag) {
	if activity := l.driver.activity.Load(); activity != l.idle.activity.Load() {
		l.idle.activity.Store(activity)
		l.idle.empties.Store(0)
		return
	}
	switch empties := l.idle.empties.Add(1); {
	case empties >= napAfter:
		l.nap(f, empties == napAfter)
	case empties%yieldEvery == 0:
		runtime.Gosched()
	}
}

// nap sleeps for an eighth of the time already spent napping, so that a loop
// never overshoots by much what it waits for.
func (l *Link) nap(f *Flag, first bool) {
	s, now := &l.idle, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if first || now.Sub(s.lastPoll) >= spinGap {
		s.napsFrom, s.lastPoll = now, now
		return
	}
	d, timer := min(max(now.Sub(s.napsFrom)/8, shortestNap), longestNap), s.spare
	if timer == nil {
		timer = time.NewTimer(d)
	} else {
		timer.Reset(d)
	}
	s.lastPoll, s.spare = now, nil
	s.mu.Unlock()
	l.sleep(f, nil, timer.C)
	timer.Stop()
	s.mu.Lock()
	s.lastPoll, s.spare = time.Now(), timer
}

// Spin polls until f is set, for as long as a packet may be near. It returns at once if another
// goroutine is spinning: more would only keep runnable goroutines off the processors.
func (l *Link) Spin(f *Flag) {
	if l.idle.spinning.Swap(true) {
		return
	}
	defer l.idle.spinning.Store(false)
	activity := l.driver.activity.Load()
	for i, empties := 1, 0; empties <= l.Info.Spin && i <= longestSpin && !f.IsSet(); i++ {
		if i%yieldEvery == 0 {
			runtime.Gosched()
		}
		l.Poll()
		empties++
		if now := l.driver.activity.Load(); now != activity {
			activity, empties = now, 0
		}
	}
}

// Sleep returns when f may be set, or ctx has ended.
func (l *Link) Sleep(ctx context.Context, f *Flag) { l.sleep(f, ctx.Done(), nil) }

func (l *Link) sleep(f *Flag, done <-chan struct{}, timeout <-chan time.Time) {
	f.sleepers.Add(1)
	defer f.sleepers.Add(-1)
	if !f.IsSet() {
		l.park(f.wake, done, timeout)
	}
}

// Await sleeps until wake is ready, and reports false if ctx ends first.
func (l *Link) Await(ctx context.Context, wake <-chan struct{}) bool {
	return l.park(wake, ctx.Done(), nil)
}

// park blocks until one of the channels is ready, and reports whether that is wake.
func (l *Link) park(wake, done <-chan struct{}, timeout <-chan time.Time) bool {
	if r := l.driver.reader; r != nil {
		r.rest()
	}
	defer l.driver.clock.Sync()
	select {
	case <-wake:
		return true
	case <-done:
	case <-timeout:
	}
	return false
}
