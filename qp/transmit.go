package qp

import (
	"context"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
)

// transmitProgress is what [QP.AwaitSent] needs to know of a requester.
type transmitProgress struct {
	moved *link.Flag // nil unless somebody waits
	left  uint64     // the packets before this had left when the peer was last unblocked
	// Whether all that was posted had left when the QP failed, and the end of that.
	complete bool
	end      position
}

// AwaitSent waits until every request that is posted on a connected RC QP has left the
// process. It fails if the QP does, or ctx ends, first.
func (q *QP) AwaitSent(ctx context.Context) error {
	for {
		moved, err := q.checkSent()
		if moved == nil {
			return err
		}
		q.dev.link.Spin(moved)
		q.dev.link.Sleep(ctx, moved)
		if !moved.IsSet() {
			return ctx.Err()
		}
		moved.Set(true) // for the next who waits
	}
}

// checkSent returns nil if the wait is over, and otherwise what to wait for. Taking the
// gate waits out the batch in hand.
func (q *QP) checkSent() (*link.Flag, error) {
	q.dev.link.Lock()
	defer q.dev.link.Unlock()
	if !q.req.allSent() {
		q.onDoorbell(q.sq.posted.Load())
		q.dev.link.Flush()
	}
	t, failure := &q.req.transmit, q.failure.Load()
	switch {
	case failure != nil && (!t.complete || t.end != q.sq.tail()):
		return nil, *failure
	case q.peer == nil:
		return nil, errs.Closed.Errorf("QP %v has been reset or closed", q.num)
	case failure != nil, q.req.allSent():
		return nil, nil
	case t.moved == nil:
		moved := link.NewFlag()
		t.moved = &moved
	}
	return t.moved, nil
}

func (r *requester) allSent() bool {
	if p := r.q.peer; p != nil && p.blocks > 0 && r.transmit.left < r.next {
		p.awaitRoom(r.q)
		return false
	}
	return r.cur == r.q.sq.tail()
}

func (t *transmitProgress) stop(r *requester) {
	t.complete, t.end = r.allSent(), r.cur
	t.wake()
}

func (t *transmitProgress) wake() {
	if t.moved != nil {
		t.moved.Set(true)
		t.moved = nil
	}
}
