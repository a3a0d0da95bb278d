package fault

import (
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/goroce/goroce/internal/link"
)

// A fate is what all the rules together do to one packet.
type fate struct {
	lost   bool
	errno  syscall.Errno // with which its send fails
	copies int           // beyond the first
	delay  time.Duration
	behind int // later packets that overtake it
}

// A lane is the packets held back in one direction of one device. Those that are
// delayed wait first, and are reordered afterwards.
type lane struct {
	delayed   link.DelayLine
	overtaken []*stalledPacket // oldest first
	held      int
	passed    []link.Packet // those that have got through, for the filter to take
	// freeAt is when each rate limit will have sent what waits for it.
	freeAt map[*Handle]link.Instant
}

type stalledPacket struct {
	link.Packet
	behind int          // packets that have yet to overtake it
	until  link.Instant // or when it goes without them
}

const (
	longestHold = time.Millisecond
	// mostHeld bounds a lane's memory. Further packets are lost.
	mostHeld = 1 << 16
)

// enter sends p on its way.
func (l *lane) enter(now link.Instant, p *link.Packet, f fate) {
	if f.delay == 0 && f.behind == 0 {
		l.pass(now, p)
		return
	}
	err := l.delayed.Hold(now.Add(f.delay), p, func(now link.Instant, one []link.Packet) {
		if f.behind > 0 {
			l.stall(now, &one[0], f.behind)
		} else {
			l.held--
			l.pass(now, &one[0])
		}
	})
	if err == nil {
		l.held++
	}
	if f.delay == 0 {
		l.delayed.Release(now, now)
	}
}

// stall counts as overtaking too, or packets that all stall would keep their order.
func (l *lane) stall(now link.Instant, p *link.Packet, behind int) {
	l.overtake(now)
	l.overtaken = append(l.overtaken, &stalledPacket{*p, behind, now.Add(longestHold)})
}

func (l *lane) pass(now link.Instant, p *link.Packet) {
	l.passed = append(l.passed, *p)
	if len(l.overtaken) > 0 {
		l.overtake(now)
	}
}

func (l *lane) overtake(now link.Instant) {
	for _, h := range l.overtaken {
		h.behind--
	}
	l.releaseOvertaken(now)
}

// release lets go of the packets whose time has come.
func (l *lane) release(now link.Instant) {
	l.delayed.Release(now, now)
	l.releaseOvertaken(now)
}

// releaseOvertaken lets the newest go first, of those that are due together.
func (l *lane) releaseOvertaken(now link.Instant) {
	due := func(h *stalledPacket) bool { return h.behind <= 0 || h.until <= now }
	for _, h := range slices.Backward(l.overtaken) {
		if due(h) {
			l.held--
			l.passed = append(l.passed, h.Packet)
		}
	}
	l.overtaken = slices.DeleteFunc(l.overtaken, due)
}

func (l *lane) deadline() link.Instant {
	if len(l.overtaken) == 0 {
		return l.delayed.Deadline()
	}
	return min(l.delayed.Deadline(), l.overtaken[0].until)
}

// queue returns how long a rate limit holds a packet, or false if it has no room.
func (l *lane) queue(now link.Instant, h *Handle, size int) (time.Duration, bool) {
	free, known := l.freeAt[h]
	if !known {
		maps.DeleteFunc(l.freeAt, func(_ *Handle, at link.Instant) bool { return at <= now })
		if l.freeAt == nil {
			l.freeAt = map[*Handle]link.Instant{}
		}
	}
	do, wait := &h.rule.Do, max(0, free.Sub(now))
	if wait > do.transmission(do.queue) {
		return 0, false
	}
	wait += do.transmission(int64(size))
	l.freeAt[h] = now.Add(wait)
	return wait, true
}
