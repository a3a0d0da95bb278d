package qp

import (
	"container/list"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// A MADRequest is a MAD that awaits an answer, and so takes its turn in the peer's window.
// Set its exported fields before Post. Its methods need the gate.
type MADRequest struct {
	Data  [mad.Size]byte
	Class wire.TrafficClass
	// OnSent follows each transmission. OnClosedPort says that no device is at the
	// address; the request has then been withdrawn.
	OnSent       func(now link.Instant)
	OnClosedPort func(now link.Instant, cause error)

	peer       *peer // from Post until Withdraw
	place      *list.Element
	waiting    bool
	charged    bool
	answers    uint32 // the peer's, when OthersAnswered last looked
	sendErrors sendErrorMark
}

// madCost is that of two MADs: the answer to one draws another.
var madCost = link.Cost(2, 2*mad.Size)

// A madQueue is the requests for one peer. Those in flight count in its regular queue too,
// and take at most half the window.
type madQueue struct {
	// Those sent before wait apart, so that a peer's slow answers to some requests
	// do not keep new ones waiting.
	fresh, again fifo.Queue[*MADRequest]
	posted       list.List // of *MADRequest: those waiting and those in flight
	turns        uint8
	inFlight     int
	answers      uint32
}

func (m *madQueue) waiting() int { return m.fresh.Len() + m.again.Len() }

func (m *madQueue) next() *MADRequest {
	m.turns++
	if m.again.Len() == 0 || m.fresh.Len() > 0 && m.turns%4 != 0 {
		return m.fresh.Pop()
	}
	return m.again.Pop()
}

// Post queues r, or queues it again, for the device at the end of a flow.
func (m *QP1) Post(r *MADRequest, flow wire.Flow, again bool) {
	if r.peer == nil {
		r.peer = m.dev.usePeer(flow)
		r.sendErrors, r.place = r.peer.sendErrors.mark, r.peer.mads.posted.PushBack(r)
	}
	r.Release()
	if r.waiting {
		return
	}
	queue := &r.peer.mads
	r.waiting, r.answers = true, queue.answers
	if again {
		queue.again.Push(r)
	} else {
		queue.fresh.Push(r)
	}
	r.peer.schedule()
}

// serveMADs reports whether the queue has moved.
func (p *peer) serveMADs(now link.Instant, out *link.Batch) (moved bool) {
	for m := &p.mads; m.waiting() > 0 && !out.Full(); moved = true {
		if m.inFlight > 0 && (m.inFlight+madCost > p.size/2 || p.regular.inFlight+madCost > p.size) {
			break
		}
		if r := m.next(); r.waiting && r.peer == p {
			r.waiting, r.charged, r.answers = false, true, m.answers
			m.inFlight += madCost
			p.regular.inFlight += madCost
			path := &p.path
			if r.Class != 0 {
				path = &link.Path{Flow: path.Flow, Marking: link.NewMarking(r.Class, 0)}
			}
			p.dev.qp1.add(out, path, &r.Data)
			r.OnSent(now)
		}
	}
	return moved
}

// Release frees the request's share of the window.
func (r *MADRequest) Release() {
	if p := r.peer; r.charged {
		r.charged = false
		p.mads.inFlight -= madCost
		p.regular.inFlight -= madCost
		p.schedule()
	}
}

// Answered is Release after an answer. The request may then be posted again.
func (r *MADRequest) Answered() {
	if p := r.peer; p != nil {
		p.mads.answers++
		p.heard, r.sendErrors, r.waiting = true, p.sendErrors.mark, false
		p.grow(madCost)
		r.Release()
	}
}

// Lost is Release that takes the loss for congestion.
func (r *MADRequest) Lost(now link.Instant) {
	if r.charged {
		r.peer.shrink(now, floorAfterNAK)
		r.Release()
	}
}

// OthersAnswered reports whether the peer has answered other requests since this one was posted or
// sent, or since the last call. One that has not is paused or gone.
func (r *MADRequest) OthersAnswered() bool {
	before := r.answers
	r.answers = r.peer.mads.answers
	return r.answers != before
}

// Withdraw undoes Post.
func (r *MADRequest) Withdraw() {
	if r.peer != nil {
		r.Release()
		r.peer.mads.posted.Remove(r.place)
		r.peer.leave()
		r.peer, r.place, r.waiting = nil, nil, false
	}
}

// WithSendError adds to cause why a packet for the peer could not be sent while the request
// waited for an answer, if one could not.
func (r *MADRequest) WithSendError(cause error) error {
	if r.peer == nil {
		return cause
	}
	return r.peer.sendErrors.explain(cause, r.sendErrors)
}
