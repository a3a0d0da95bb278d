package link

import (
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/internal/timers"
)

// An Instant is a reading of a driver's clock, which starts at zero.
type Instant = timers.Instant

// Never is later than any reading.
const Never = timers.Never

// Unread is given in place of the time by a driver that has not read its clock. Only the ports and engines
// of links with [Info.Lossless] ever see it, and never a layer.
const Unread Instant = -1

// A Clock is all that a driver knows of time. Now and Sync need no lock, and the rest have the gate.
type Clock interface {
	// Start is called once, before the others.
	Start(*Driver)
	Now() Instant
	// Sync comes before a goroutine polls or takes the gate, and after it has slept. A clock may then
	// have the work done that is due, so that the goroutine finds it done.
	Sync()
	// BeginTurn returns the time of a turn. A clock with events of its own first runs those that are due.
	BeginTurn() Instant
	// SetAlarm ends a turn. It has [Driver.Wake] called when due has come, or sooner.
	SetAlarm(now, due Instant)
	// Stop cancels the alarm, when the last link closes.
	Stop()
}

// A WallClock is the [Clock] of package time. It has one timer, and no goroutine.
type WallClock struct {
	// OnAlarm is [Driver.Wake], unless it is replaced after Start.
	OnAlarm func()

	epoch time.Time
	alarm atomic.Int64 // an Instant
	timer *time.Timer
}

func (c *WallClock) Start(d *Driver) {
	c.epoch, c.OnAlarm = time.Now(), d.Wake
	c.alarm.Store(int64(Never))
}

func (c *WallClock) Now() Instant { return Instant(time.Since(c.epoch)) }
func (c *WallClock) Sync()        {}

// Due reports whether the time of the alarm has come, and no turn has begun since. It needs no lock.
func (c *WallClock) Due() bool { return int64(c.Now()) >= c.alarm.Load() }

func (c *WallClock) BeginTurn() Instant {
	now := c.Now()
	if int64(now) >= c.alarm.Load() {
		c.alarm.Store(int64(Never))
	}
	return now
}

func (c *WallClock) SetAlarm(now, due Instant) {
	if now == Unread && int64(due) < c.alarm.Load() {
		now = c.Now()
	}
	due = max(due, now+1) // in virtual time, that lets the caller block first
	if int64(due) >= c.alarm.Load() {
		return
	}
	c.alarm.Store(int64(due))
	if c.timer == nil {
		c.timer = time.AfterFunc(due.Sub(now), c.OnAlarm)
	} else {
		c.timer.Reset(due.Sub(now))
	}
}

func (c *WallClock) Stop() {
	if c.timer != nil {
		c.timer.Stop()
		c.alarm.Store(int64(Never))
	}
}

// deadline converts t. Never becomes the zero time.
func (c *WallClock) deadline(t Instant) time.Time {
	if t == Never {
		return time.Time{}
	}
	return c.epoch.Add(time.Duration(t))
}
