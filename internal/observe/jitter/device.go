package jitter

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
)

// A Device is the layer that has one device's delays. The gate guards it.
type Device struct {
	link.Layer
	random  *rand.Rand
	longest time.Duration
	delayed link.DelayLine

	held        int                     // packets and notices
	lastArrival map[uint32]link.Instant // of the packets held, by their QP
	latest      link.Instant            // of those
	lastLate    *QP                     // that has held a completion back
}

// mostHeld bounds the memory. Beyond it, all goes early.
const mostHeld = 1 << 14

// after draws the time of a step. Some bugs need one to be far slower than all the others, so half
// take no time, and the rest spread evenly over three orders of magnitude.
func (d *Device) after(now link.Instant) link.Instant {
	if d.random.IntN(2) == 0 {
		return now
	}
	return now.Add(time.Duration(float64(d.longest) * math.Pow(1000, -d.random.Float64())))
}

// Receive keeps the order of the packets for one QP. A MAD overtakes nothing, since software reads it
// long after a card has dealt with the packets before it.
func (d *Device) Receive(now link.Instant, packets []link.Packet) bool {
	for i := range packets {
		qpn := packets[i].DestQP
		last, behind := d.lastArrival[qpn]
		at := max(d.after(now), last)
		if qpn == mad.QPN && d.held > 0 {
			at, behind = max(at, d.latest), true
		}
		switch {
		case at == now && !behind:
			d.Engine.Receive(now, packets[i:i+1])
		case d.delayed.Hold(at, &packets[i], d.arrive) != nil:
			d.Link.Counters.Inc(stats.ReceiveErrors)
		default:
			d.held++
			d.lastArrival[qpn], d.latest = at, max(d.latest, at)
		}
		if d.held > mostHeld {
			d.delayed.Release(now, link.Never)
			clear(d.lastArrival)
		}
	}
	return true
}

func (d *Device) arrive(now link.Instant, one []link.Packet) {
	d.held--
	if d.lastArrival[one[0].DestQP] <= now {
		delete(d.lastArrival, one[0].DestQP)
	}
	d.Engine.Receive(now, one)
}

// Notify lets a peer's last packets come before the notice that it has gone.
func (d *Device) Notify(now link.Instant, n link.Notice) {
	if n.Kind != link.ICMP || d.held == 0 || d.held >= mostHeld {
		d.Engine.Notify(now, n)
		return
	}
	d.held++
	n.Quote = slices.Clone(n.Quote)
	d.delayed.At(d.latest, func(now link.Instant) {
		d.held--
		d.Engine.Notify(now, n)
	})
}

func (d *Device) Deadline() link.Instant { return min(d.Engine.Deadline(), d.delayed.Deadline()) }

func (d *Device) Expire(now link.Instant) {
	d.delayed.Release(now, now)
	d.Engine.Expire(now)
}

// Arming takes the gate, and may show completions that are held back. A program's own calls take no virtual
// time, so none would otherwise come between its last poll and its arming of the CQ.
func (d *Device) Arming() {
	d.Link.Lock()
	defer d.Link.Unlock()
	if d.lastLate != nil && d.random.IntN(2) == 0 {
		d.lastLate.ShowAll()
	}
	d.lastLate = nil
}
