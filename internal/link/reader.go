package link

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A reader decides who reads a socket. The goroutine that polls does, which saves a hand-off, and when
// nobody polls, the reader's own. It is its driver's clock too, since the socket has the alarm.
type reader struct {
	WallClock
	d        *Driver
	socket   Socket
	serving  sync.WaitGroup
	yielder  yielder
	lossless bool
	resting  atomic.Bool // the poller has gone to sleep
	wanted   atomic.Bool // a poller has found the gate taken

	// Guarded by the gate.
	mode     readMode
	cork     cork
	alarm    Instant
	polls    uint
	spun     bool // the last poll was empty, so lastPoll is recent
	lastPoll Instant
	// A program that polls, stops, and then needs the device (one goroutine that drives
	// both ends, say) would lose a tick each time. So the goroutine backs off: misses
	// scores how often that has happened, and until backOffUntil it keeps the socket.
	misses       int
	backOffUntil Instant
}

// A readMode is who reads the socket.
type readMode uint8

const (
	sleeping readMode = iota // the goroutine, when a packet or a deadline wakes it
	spinning                 // the goroutine, which is awake
	polled                   // the program; the goroutine takes over within a tick if that stops
)

const (
	tick = time.Millisecond
	// A poller that stays away this long has stopped.
	pollerGone = 200 * time.Microsecond
	// linger is how long the goroutine spins after its last packet. It cuts
	// the latency to a passive target to a third. After a long batch it spins
	// for longer, since the sender needs longer to make the next.
	linger          = 20 * time.Microsecond
	lingerPerPacket = 5 * time.Microsecond
	longestLinger   = 150 * time.Microsecond
	// pollsPerClockRead is how many empty polls share one reading of the clock.
	pollsPerClockRead = 16
	// Sending up to fewPackets takes too little time to be worth measuring.
	fewPackets = 4
)

func (r *reader) open() bool { return r.d.links > 0 }
func (r *reader) handOff()   { r.socket.SetAlarm(r.epoch) }

// posted may leave a post unsent if someone is sure to look again: the poller, or within a
// tick the goroutine.
func (r *reader) posted() {
	if r.lossless && r.mode == polled && r.cork.alone() {
		r.turn(Unread)
	} else if now := r.Now(); r.mode == sleeping || !r.cork.holds(now) {
		r.turn(now)
		r.cork.lastPost = r.Now() // time spent sending is no gap
	}
}

func (r *reader) kicked() {
	now := r.Now()
	r.turn(now)
	if r.resting.Load() {
		r.resting.Store(false)
		if r.mode == polled && r.open() {
			r.setMode(sleeping, now)
		}
	}
}

// rest says that the poller is about to sleep.
func (r *reader) rest() {
	r.wanted.Store(false)
	r.resting.Store(true)
	r.d.gate.Kick()
}

// poll keeps most empty polls down to their system call: a packet waits, on average, for
// half of one.
func (r *reader) poll() {
	d, work := r.d, false
	if d.gate.TryLock() {
		r.polls++
		r.cork.endBurst()
		work = r.open() && (r.socket.Read() || d.runnable.Len() > 0)
		switch timed := r.polls%pollsPerClockRead == 0; {
		case work && !timed && r.spun && r.lossless && r.mode == polled:
			r.socket.Deliver(Unread)
			r.turn(Unread)
		case work, timed && r.open():
			r.pollTurn(r.Now())
		}
		r.spun = !work
		d.gate.Unlock()
	} else if !r.wanted.Load() {
		r.wanted.Store(true)
	}
	r.yielder.after(work, r)
}

func (r *reader) pollTurn(now Instant) {
	r.lastPoll = now
	got := r.socket.Deliver(now)
	if (r.mode == spinning || r.mode == sleeping && got > 0) && now >= r.backOffUntil {
		r.setMode(polled, now)
	} else if r.mode == polled && r.alarm.Sub(now) < pollerGone {
		r.keepPolling(now) // a look by the goroutine would take a core from someone, and double the p99
	}
	r.turn(now)
}

func (r *reader) turn(now Instant) {
	r.cork.held = 0
	r.d.doorbells.take()
	if r.d.turn(now) > fewPackets && r.mode == polled && now != Unread {
		r.lastPoll = r.lastPoll.Add(r.Now().Sub(now)) // time spent here is not time away
	}
}

// SetAlarm does nothing while somebody is sure to look again.
func (r *reader) SetAlarm(_, due Instant) {
	if r.mode == sleeping && due < r.alarm {
		r.setAlarm(due)
	}
}

// keepPolling leaves the socket to the program for another tick.
func (r *reader) keepPolling(now Instant) {
	r.misses = max(0, r.misses-1)
	r.setMode(polled, now)
}

func (r *reader) setAlarm(at Instant) {
	r.alarm = at
	r.socket.SetAlarm(r.deadline(at))
}

// setMode also sets the alarm that goes with the mode.
func (r *reader) setMode(mode readMode, now Instant) {
	r.mode = mode
	switch err := r.socket.Watch(mode == sleeping); {
	case mode == polled, err != nil: // with a socket that cannot be watched, ticks must do
		r.setAlarm(now.Add(tick))
	case mode == sleeping:
		r.setAlarm(r.d.due(now))
	}
}

// serve is the goroutine.
func (r *reader) serve() {
	for d := r.d; ; {
		r.socket.Sleep()
		var awakeUntil Instant
		for i, awake := 0, true; awake; i++ {
			d.gate.Lock()
			if !r.open() {
				d.gate.Unlock()
				return
			}
			if i == 0 {
				r.socket.Awake()
			}
			before := d.activity.Load()
			awake = r.serveTurn(&awakeUntil)
			d.gate.Unlock()
			if awake {
				r.yielder.after(d.activity.Load() != before, r)
			}
			if awake && i%64 == 0 {
				runtime.Gosched() // to a goroutine that a completion has woken
			}
		}
	}
}

// serveTurn is one pass of the goroutine. It reports whether to stay awake.
func (r *reader) serveTurn(awakeUntil *Instant) bool {
	now := r.Now()
	if r.wanted.Swap(false) && r.mode == spinning {
		r.lastPoll = now
		if now >= r.backOffUntil {
			r.mode = polled
		}
	}
	away := now.Sub(r.lastPoll)
	if r.mode == polled && away < pollerGone {
		r.keepPolling(now)
		return false
	}
	r.socket.Read()
	got := r.socket.Deliver(now)
	if r.mode == polled && (got > 0 || r.cork.held > 0) {
		const penalty, worst = 8, 64
		r.backOffUntil = now.Add(time.Duration(r.misses) * tick)
		r.misses = min(r.misses+penalty, worst)
	}
	r.turn(now)
	if got > 0 || r.d.runnable.Len() > 0 {
		now = r.Now()
		*awakeUntil = now.Add(min(linger+time.Duration(got)*lingerPerPacket, longestLinger))
	}
	if now < *awakeUntil && away > linger {
		r.setMode(spinning, now)
		return true
	}
	r.setMode(sleeping, now)
	return false
}
