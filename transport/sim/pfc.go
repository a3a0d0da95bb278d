package sim

import (
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// pfc is the priority flow control of one direction of a link. The switch at its end pauses a priority
// while it holds too much from that link, and has room for what is on its way by then.
//
// That count is kept here, one delay of the link late, which is when the switch's pause frames would
// arrive. So the switch's ports share nothing, and may run ahead of each other.
type pfc struct {
	held    [wire.Priorities]int
	changes agenda[heldChange]

	pausedSince link.Instant
}

type heldChange struct {
	priority wire.Priority
	bytes    int32
}

func (t *topology) lossless(f *frame) bool { return t.policies[f.priority]&PFC != 0 }

// hold counts bytes into the switch at e's end, or out of it.
func (e *egress) hold(now link.Instant, p wire.Priority, bytes int) {
	e.changes.push(now.Add(e.delay), uint64(bytes), heldChange{p, int32(bytes)})
	if e.waiting&e.paused != 0 {
		e.net.file(e)
	}
}

// updatePauses takes the changes that have arrived.
func (e *egress) updatePauses(now link.Instant) {
	const hysteresis = 2 * wire.MaxSize
	for at := e.changes.next(); at <= now; at = e.changes.next() {
		c := e.changes.pop()
		e.held[c.priority] += int(c.bytes)
		threshold, paused := e.limit/4, e.paused&setOf(c.priority) != 0
		if held := e.held[c.priority]; paused && held <= max(threshold-hysteresis, threshold/2) || !paused && held > threshold {
			e.stats.Paused, e.pausedSince = e.pausedFor(at), at
			e.paused ^= setOf(c.priority)
			if !paused {
				e.stats.Pauses++
			}
		}
	}
}

func (e *egress) pausedFor(now link.Instant) time.Duration {
	if e.paused == 0 {
		return e.stats.Paused
	}
	return e.stats.Paused + max(0, now.Sub(e.pausedSince))
}
