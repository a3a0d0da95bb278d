package sim

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/timers"
)

// newClock returns the clock for the fabric's driver.
func (f *Network) newClock() link.Clock {
	wall := new(link.WallClock)
	var clock link.Clock = wall
	if f.topology != nil {
		f.model = &modelClock{Clock: wall, events: &f.topology.schedule, mostEvents: math.MaxInt}
		switch {
		case f.stepped != nil:
			f.model.Clock = f.stepped
		case f.inBubble:
			f.model.spacing = min(max(f.topology.lookahead, 100*time.Nanosecond), time.Microsecond)
		default:
			f.model.mostEvents, f.model.spinWithin = 4096, 200*time.Microsecond
		}
		clock = f.model
	}
	if f.inBubble {
		return &bubbleClock{Clock: clock, wall: wall}
	}
	return clock
}

// A bubbleClock makes the virtual time of a synctest bubble repeatable. A bubble runs the alarm's goroutine
// side by side with others that wake at the same instant. So each first sees to it that the alarm's turn has run.
type bubbleClock struct {
	link.Clock
	wall   *link.WallClock
	driver *link.Driver
	mu     sync.Mutex // taken before the gate
}

func (c *bubbleClock) Start(d *link.Driver) {
	c.Clock.Start(d)
	c.driver, c.wall.OnAlarm = d, c.Sync
	d.InspectPassively() // as package expvar does, from outside the bubble
}

func (c *bubbleClock) Sync() {
	if !timers.InBubble() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wall.Due() {
		c.driver.Wake()
	}
	c.Clock.Sync()
}

// A steppedClock stands still but for [Network.Advance].
type steppedClock struct{ now atomic.Int64 }

func (c *steppedClock) Now() link.Instant        { return link.Instant(c.now.Load()) }
func (c *steppedClock) BeginTurn() link.Instant  { return c.Now() }
func (*steppedClock) Start(*link.Driver)         {}
func (*steppedClock) Sync()                      {}
func (*steppedClock) SetAlarm(_, _ link.Instant) {}
func (*steppedClock) Stop()                      {}

// A modelClock follows another clock, and runs the events of a model and the timers of the engines in order,
// each at its own instant, however late the turn that does so. It never passes an event that has not run.
type modelClock struct {
	link.Clock
	events *schedule
	driver *link.Driver

	// In real time a turn has about a millisecond's events. If more are due, the machine is too slow, and the
	// clock lags. An event within spinWithin is awaited by spinning, since a timer may take a millisecond.
	mostEvents int
	spinWithin time.Duration
	// In virtual time an alarm costs as much as several packets, so they come at least so far apart. A
	// program that waits for a completion wakes up to that late.
	spacing time.Duration

	lag     atomic.Int64 // a Duration
	horizon atomic.Int64 // the Instant of the event that is running, or else of the next
	reached link.Instant // by the last turn
}

func (c *modelClock) Start(d *link.Driver) {
	c.Clock.Start(d)
	c.driver = d
}

// elapsed returns the time up to which events are due.
func (c *modelClock) elapsed() link.Instant { return c.Clock.Now() - link.Instant(c.lag.Load()) }

func (c *modelClock) Now() link.Instant { return min(c.elapsed(), link.Instant(c.horizon.Load())) }

func (c *modelClock) Sync() {
	if int64(c.elapsed()) >= c.horizon.Load() {
		c.driver.Kick()
	}
}

func (c *modelClock) BeginTurn() link.Instant {
	now := c.Clock.BeginTurn() - link.Instant(c.lag.Load())
	for events, furthest := 0, c.reached; ; events++ {
		if events == c.mostEvents && furthest < now {
			c.lag.Add(int64(now - furthest))
			now = furthest
		}
		inEngine := c.driver.Deadline()
		inModel := c.events.next(min(now, inEngine))
		at := max(c.reached, min(inModel, inEngine))
		if at > now {
			break
		}
		furthest = max(furthest, at)
		if c.horizon.Load() != int64(at) {
			c.horizon.Store(int64(at))
		}
		if inModel <= inEngine {
			c.events.step(at)
		} else {
			c.driver.Expire(at)
		}
		c.driver.Settle(at)
	}
	c.reached = max(c.reached, now)
	c.horizon.Store(int64(c.reached))
	return c.reached
}

func (c *modelClock) SetAlarm(now, due link.Instant) {
	c.reached = max(c.reached, now)
	next := c.events.next(0)
	due = max(min(due, next), c.reached)
	c.horizon.Store(int64(due))
	switch {
	case due == link.Never:
		return
	case c.spinWithin > 0 && next.Sub(now) < c.spinWithin:
		due = now
	case due > now:
		due = max(due, now.Add(c.spacing))
	}
	lag := link.Instant(c.lag.Load())
	c.Clock.SetAlarm(now+lag, due+lag)
}
