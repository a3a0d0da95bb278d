package qp

import (
	"net/netip"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
)

// A Letter is a MAD that awaits an answer, and so takes its turn in the peer's
// window. The link's lock guards it.
type Letter struct {
	Data [mad.Size]byte
	// Sent is called at each transmission.
	Sent func(now link.Instant)

	peer    *peer // from Post until Withdraw
	waiting bool
	charged bool
	answers uint32 // the peer's, when Heard last looked
}

// letterCost is that of two MADs: the answer to one draws another.
var letterCost = link.Cost(2, 2*mad.Size)

// A mailLine is the letters for one peer. Those in flight count in its regular
// line too, and take at most half the window.
type mailLine struct {
	// Those sent before wait apart, so that a peer's slow answers to some requests
	// do not keep new ones waiting.
	fresh, again fifo.Queue[*Letter]
	turns        uint8
	inFlight     int
	answers      uint32
}

func (m *mailLine) waiting() int { return m.fresh.Len() + m.again.Len() }

func (m *mailLine) next() *Letter {
	if m.turns++; m.again.Len() == 0 || m.fresh.Len() > 0 && m.turns%4 != 0 {
		return m.fresh.Pop()
	}
	return m.again.Pop()
}

// Post queues l, or queues it again, for the device at to.
func (m *Management) Post(l *Letter, to netip.AddrPort, again bool) {
	if l.peer == nil {
		l.peer = m.e.usePeer(to)
	}
	l.Release()
	if line := &l.peer.mail; !l.waiting {
		if l.waiting, l.answers = true, line.answers; again {
			line.again.Push(l)
		} else {
			line.fresh.Push(l)
		}
		l.peer.wake()
	}
}

// serveMail reports whether the line has moved.
func (p *peer) serveMail(now link.Instant, out *link.Batch) (moved bool) {
	for m := &p.mail; m.waiting() > 0 && !out.Full(); moved = true {
		if m.inFlight > 0 && (m.inFlight+letterCost > p.window/2 || p.regular.inFlight+letterCost > p.window) {
			break
		}
		if l := m.next(); l.waiting && l.peer == p {
			l.waiting, l.charged, l.answers = false, true, m.answers
			m.inFlight += letterCost
			p.regular.inFlight += letterCost
			p.e.qp1.add(out, p.addr, &l.Data)
			l.Sent(now)
		}
	}
	return moved
}

// Release frees l's share of the window.
func (l *Letter) Release() {
	if p := l.peer; l.charged {
		l.charged = false
		p.mail.inFlight -= letterCost
		p.regular.inFlight -= letterCost
		p.wake()
	}
}

// Answered frees l's share of the window. It may be posted again.
func (l *Letter) Answered() {
	if p := l.peer; p != nil {
		p.mail.answers++
		p.heard, p.sendErr, l.waiting = true, nil, false
		p.grow(letterCost)
		l.Release()
	}
}

// Heard reports whether the peer has answered other letters since l was posted or
// sent, or since the last call. One that has not is paused or gone.
func (l *Letter) Heard() bool {
	before := l.answers
	l.answers = l.peer.mail.answers
	return l.answers != before
}

// Lost frees l's share of the window, and takes the loss for congestion.
func (l *Letter) Lost(now link.Instant) {
	if l.charged {
		l.peer.shrink(now, floorAfterNAK)
		l.Release()
	}
}

// SendError returns why the network last refused a packet for l's peer, or nil.
func (l *Letter) SendError() error {
	if l.peer == nil {
		return nil
	}
	return l.peer.sendErr
}

// Withdraw undoes Post.
func (l *Letter) Withdraw() {
	if l.peer != nil {
		l.Release()
		l.peer.leave()
		l.peer, l.waiting = nil, false
	}
}
