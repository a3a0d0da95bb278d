package qp

import (
	"cmp"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// What an [Agent] does to the QPs that it connects. All of it needs the link's lock.

// An Owner is the connection that a QP belongs to.
type Owner interface {
	// Confirm says that the peer's first request has arrived.
	Confirm(now link.Instant)
	// Lose says that the QP has failed, or been reset or closed, and is no
	// longer the owner's. It must not call the QP.
	Lose(now link.Instant, cause error)
}

// Claim makes o the owner of a QP that is not connected.
func (q *QP) Claim(o Owner) error {
	if err := cmp.Or(q.gone, abi.CheckUnconnected(q.State())); err != nil {
		return err
	}
	if q.owner != nil {
		return errs.Busy.Errorf("the connection manager is connecting it already")
	}
	q.owner = o
	return nil
}

// Release undoes Claim.
func (q *QP) Release() { q.owner = nil }

func (q *QP) disown(cause error) {
	o := q.owner
	q.owner = nil
	o.Lose(q.e.link.Now(), cause)
}

// Walk takes the QP from RESET or INIT to attr.State. After an error it is
// unchanged.
func (q *QP) Walk(attr abi.Attr) error {
	q.sq.mu.Lock()
	defer q.sq.mu.Unlock()
	q.rq.mu.Lock()
	defer q.rq.mu.Unlock()
	owner := q.owner // only others are kept from connecting it
	defer func() { q.owner = owner }()
	q.owner = nil
	return q.modify(func(from abi.State) ([]abi.Change, error) { return abi.Walk(q.service, from, attr) })
}

// Hold sets whether posted requests wait, unsent and without timers.
func (q *QP) Hold(held bool) {
	q.req.held = held
	q.schedule()
}

// Sever releases the QP and moves it to ERR. The next turn flushes it.
func (q *QP) Sever(cause error) {
	q.owner = nil
	q.enter(abi.Error, cause)
	q.e.doorbells.Ring(&q.button)
}

// A Pulse changes whenever a QP hears from its peer.
type Pulse struct {
	expect wire.PSN
	acked  uint64
	echoes uint8
}

// Pulse also reports whether the QP has requests under way, whose own timers
// will find out if the peer is gone.
func (q *QP) Pulse() (p Pulse, busy bool) {
	r := &q.req
	return Pulse{q.resp.expect, r.acked, r.echoes}, q.service == wire.RC && r.acked != r.high
}

// Probe has an RC QP that is not busy draw a sign of life from its peer.
func (q *QP) Probe() { q.e.probing.Push(q) }

// sendProbe sends an empty WRITE that the peer takes for a duplicate. Every
// responder acknowledges one of those, and none executes it.
func (q *QP) sendProbe(out *link.Batch) {
	if r := &q.req; q.owner != nil && q.State() >= abi.RTS && r.acked == r.high {
		r.probed = true
		q.packet(out, wire.WriteOnly, r.psn(r.acked).Add(-1)).AckReq = true
	}
}

func (q *QP) onStaleResponse() {
	if r := &q.req; r.probed {
		r.probed = false
		r.echoes++
	} else {
		q.e.counters.Inc(stats.DropStaleResponse)
	}
}
