package qp

import (
	"math/bits"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// Besides the window, two things hold a QP's packets back: its own rate after congestion, and a
// link that has a rate. As on a card, a packet is built only when both let it go, so a priority
// that is paused holds up no other. ACKs, CNPs and MADs wait for neither.

// A role is the half of a QP that wants to send.
type role uint8

const (
	asRequester role = iota
	asResponder
)

// A sender is a QP in one role.
type sender struct {
	q    *QP
	role role
}

func (s sender) resume() {
	s.q.paused[s.role] = false
	if s.role == asRequester {
		s.q.req.schedule()
	} else {
		s.q.resp.schedule()
	}
}

// allowance returns how many packets, up to most, a limited QP may send now on a path. If that is
// none, the role is scheduled again when its turn has come.
func (q *QP) allowance(as role, path *link.Path, most int) int {
	if q.paused[as] {
		return 0
	}
	size := int(q.dev.MTU())
	if q.typ != UD {
		size = int(q.mtu())
	}
	if p := q.pacer; p != nil {
		most = min(most, p.allowance(q.dev.now(), size))
		if most == 0 {
			q.paused[as], p.waiting = true, append(p.waiting, as)
			q.dev.timers.Advance(&p.timer, p.nextChange())
			return 0
		}
	}
	if d, priority := q.dev, path.TrafficClass.Priority(); d.link.Egress != nil {
		most = min(most, (d.egress.room(priority)+size-1)/size)
		if most == 0 {
			q.paused[as] = true
			d.egress.await(priority, sender{q, as})
		}
	}
	return most
}

func (q *QP) spendAllowance(packets []link.Packet) {
	for i := range packets {
		size := packets[i].FrameSize()
		if e := q.dev.egress; e != nil {
			e.taken[packets[i].Path.TrafficClass.Priority()] += size
			e.ahead += float64(size)
		}
		if p := q.pacer; p != nil && p.limiting() {
			p.onSent(size)
		}
	}
}

// A pacer spaces the packets of a QP that has had a CNP.
type pacer struct {
	dcqcn
	q       *QP
	timer   Timer
	slack   time.Duration // how much lost time may be made up for
	waiting []role        // oldest first
}

func newPacer(q *QP) *pacer {
	// In real time a timer may be a millisecond late. A link's model calls on time.
	p := &pacer{q: q, dcqcn: newDCQCN(assumedLineRate), slack: time.Millisecond}
	if e := q.dev.link.Egress; e != nil {
		p.dcqcn, p.slack = newDCQCN(e.Rate), 0
	}
	p.timer.Owner = p.onTimer
	return p
}

func (p *pacer) allowance(now link.Instant, size int) (packets int) {
	p.advance(now)
	p.nextAt = max(p.nextAt, now.Add(-p.slack))
	switch {
	case !p.limiting():
		return link.BatchSize
	case now < p.nextAt:
		return 0
	}
	return 1 + int(min(now.Sub(p.nextAt)/p.transmission(size), link.BatchSize))
}

// onTimer lets one role go. The other keeps its place until that has moved nextAt.
func (p *pacer) onTimer(now link.Instant) {
	p.advance(now)
	if now >= p.nextAt {
		p.resumeOne()
	}
	if len(p.waiting) > 0 {
		p.q.dev.timers.Advance(&p.timer, max(p.nextChange(), now+1))
	}
}

func (p *pacer) resumeOne() {
	s := sender{p.q, p.waiting[0]}
	p.waiting = slices.Delete(p.waiting, 0, 1)
	s.resume()
}

// An egress is the senders that take turns on a link with a rate.
type egress struct {
	*link.Egress
	taken   [wire.Priorities]int // bytes, by the batch in hand
	waiting [wire.Priorities]fifo.Queue[sender]
	wanted  uint8 // a bit for each priority at which some wait

	// ahead is the bytes built that a link at full rate would not have sent by countedAt. The link's
	// queues keep it small, unless a fault layer delays or drops packets before they get there.
	ahead     float64
	countedAt link.Instant
	timer     Timer
}

const mostAhead = 512 << 10

func newEgress(e *link.Egress) *egress {
	return &egress{Egress: e, timer: Timer{Owner: func(link.Instant) {}}} // a turn follows it
}

func (e *egress) room(p wire.Priority) int {
	if e.ahead > mostAhead {
		return 0
	}
	return max(0, e.Room[p]-e.taken[p])
}

func (e *egress) await(p wire.Priority, s sender) {
	e.waiting[p].Push(s)
	e.wanted |= 1 << p
}

// ready returns a bit for each priority at which a sender waits, and there is room.
func (e *egress) ready() (priorities uint8) {
	for rest := e.wanted; rest != 0 && e.ahead <= mostAhead; rest &= rest - 1 {
		if p := bits.TrailingZeros8(rest); e.Room[p] > 0 {
			priorities |= 1 << p
		}
	}
	return priorities
}

// beginBatch gives the room at each priority to the sender that has waited longest.
func (e *egress) beginBatch(now link.Instant) {
	clear(e.taken[:])
	if now > e.countedAt {
		e.ahead, e.countedAt = max(0, e.ahead-e.Rate*float64(now-e.countedAt)/float64(time.Second)), now
	}
	for rest := e.ready(); rest != 0; rest &= rest - 1 {
		p := bits.TrailingZeros8(rest)
		s := e.waiting[p].Pop()
		if e.waiting[p].Len() == 0 {
			e.wanted &^= 1 << p
		}
		s.resume()
	}
}

// endBatch has another follow when a sender that waits can go.
func (e *egress) endBatch(d *Device) {
	if e.ahead > mostAhead {
		d.timers.Advance(&e.timer, e.countedAt.Add(time.Duration((e.ahead-mostAhead/2)/e.Rate*float64(time.Second))))
	} else if e.ready() != 0 {
		d.link.Schedule()
	}
}
