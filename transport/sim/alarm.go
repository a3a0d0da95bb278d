package sim

import (
	"time"

	"github.com/goroce/goroce/internal/link"
)

// setAlarm sees to it that a turn runs when one is needed, if nobody polls.
func (f *Network) setAlarm(now link.Instant) {
	at, backlog := f.timers.Next(), f.runnable.Len() > 0
	if backlog != f.backlog.Load() {
		f.backlog.Store(backlog)
	}
	if backlog || at <= now {
		// In virtual time, a nanosecond lets the caller block first.
		at = now.Add(time.Nanosecond)
	}
	if int64(at) >= f.alarmAt.Load() || len(f.nodes) == 0 {
		return
	}
	f.alarmAt.Store(int64(at))
	if f.alarm == nil {
		f.alarm = time.AfterFunc(at.Sub(now), f.answerAlarm)
	} else {
		f.alarm.Reset(at.Sub(now))
	}
}

// answerAlarm returns once the turn that the alarm is due for, if any, has run.
func (f *Network) answerAlarm() {
	f.ringing.Lock()
	defer f.ringing.Unlock()
	if int64(f.clock.Now()) >= f.alarmAt.Load() {
		f.gate.Lock()
		defer f.gate.Unlock()
		f.alarmAt.Store(int64(link.Never))
		f.turn()
	}
}

// catchUp makes virtual time repeatable. A bubble runs the alarm's goroutine side
// by side with one that wakes at the same instant, or that its turn wakes; this
// puts the alarm first.
func (f *Network) catchUp() {
	if f.virtual {
		f.answerAlarm()
	}
}
