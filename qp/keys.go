package qp

import "github.com/goroce/goroce/internal/abi"

// A key operation runs when it is at the front of its queue. So it runs once
// however often others are resent, no earlier request can need the old key
// again, and one that is flushed has not taken effect. It runs on a doorbell,
// before the batch borrows any memory, so that nothing moves through a key once
// its invalidation has completed.

// keyOpReady reports whether a key operation may run now.
func (q *QP) keyOpReady() bool {
	r := &q.req
	return r.cur != r.tail && r.cur == q.sq.head && q.sq.front().Op.Local() && q.State() == abi.RTS
}

func (q *QP) runKeyOps() {
	for r := &q.req; q.keyOpReady(); {
		w := q.sq.front()
		r.keyOps = true
		if fault := q.runKeyOp(w); fault != nil {
			q.failRequest(fault.Status, fault.Cause)
			return
		}
		q.succeed(w)
		r.cur, r.fresh = q.sq.head, q.sq.head
	}
}

func (q *QP) runKeyOp(w *abi.Send) *abi.Fault {
	if w.Fault != nil {
		return w.Fault
	}
	var err error
	key := w.RKey
	if w.Op == abi.OpLocalInv {
		err = q.e.keys.Invalidate(w.RKey, q.pd, w.Origin(q.num))
	} else {
		key, err = w.Region.Key(), q.e.keys.Install(w.Region, q.pd)
	}
	if q.watchKeyChange(w.Op, w.ID, key, err); err != nil {
		return &abi.Fault{Status: w.Op.KeyStatus(), Cause: err}
	}
	return nil
}

// settle comes before w's completion, with whatever status. It lets go of the
// program's memory, which the slot would keep from the garbage collector.
func (q *QP) settle(w *abi.Send) {
	if w.Pins {
		q.unpin(w)
	}
}

func (q *QP) unpin(w *abi.Send) {
	if w.Expected {
		q.view.Settle()
	}
	if q.watch != nil {
		q.watch.sq.Finish()
	}
	w.Region = nil
	forget(w.SGL)
}

func forget(sgl []abi.SGE) {
	for i := range sgl {
		if s := &sgl[i]; s.Data != nil {
			s.Data = nil
		}
	}
}
