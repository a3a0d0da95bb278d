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
	answers uint32 // the peer's, at the last transmission
}

// letterCost is that of two MADs: the answer to one draws another.
var letterCost = link.Cost(2, 2*mad.Size)

// A mailLine is the letters for one peer. Those in flight count in its regular
// line too, and take at most half the window.
type mailLine struct {
	waiting  fifo.Queue[*Letter]
	inFlight int
	answers  uint32
}

// Post queues l, or queues it again, for the device at to.
func (m *Management) Post(l *Letter, to netip.AddrPort) {
	if l.peer == nil {
		l.peer = m.e.usePeer(to)
	}
	l.release()
	if !l.waiting {
		l.waiting = true
		l.peer.mail.waiting.Push(l)
		l.peer.wake()
	}
}

// serveMail reports whether the line has moved.
func (p *peer) serveMail(now link.Instant, out *link.Batch) (moved bool) {
	for m := &p.mail; m.waiting.Len() > 0 && !out.Full(); moved = true {
		if m.inFlight > 0 && (m.inFlight+letterCost > p.window/2 || p.regular.inFlight+letterCost > p.window) {
			break
		}
		if l := m.waiting.Pop(); l.waiting && l.peer == p {
			l.waiting, l.charged, l.answers = false, true, m.answers
			m.inFlight += letterCost
			p.regular.inFlight += letterCost
			p.e.qp1.add(out, p.addr, &l.Data)
			l.Sent(now)
		}
	}
	return moved
}

func (l *Letter) release() {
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
		l.release()
	}
}

// Overdue frees l's share of the window if the peer has answered others since it
// was sent. A peer that has not is paused or gone, and must not be sent more.
func (l *Letter) Overdue(now link.Instant) {
	if p := l.peer; l.charged && p.mail.answers != l.answers {
		p.shrink(now, floorAfterNAK)
		l.release()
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
		l.release()
		l.peer.leave()
		l.peer, l.waiting = nil, false
	}
}
