package qp

import (
	"fmt"

	"github.com/goroce/goroce/cq"
)

// The state changes before the failing completion is added, so that whoever
// polls that finds the QP in its new state.

// fail moves the QP to ERR and flushes it.
func (q *QP) fail(cause error) {
	q.enter(Error, cause)
	q.flush()
}

// enter moves the QP to ERR or SQE. The responder still sends what it owes for
// the requests that came before.
func (q *QP) enter(state State, cause error) {
	if q.State() == Error {
		return
	}
	q.dev.completions.publish()
	failure := fmt.Errorf("QP %v is in %v: %w", q.num, state, cause)
	q.failure.Store(&failure)
	q.setState(state, cause)
	q.stopSending()
	q.resp.ackNow()
	q.updateLiveness()
	if state == Error {
		q.lastWQEDue = q.srq != nil
		q.leaveConnection(failure)
	}
}

// flush completes all that is posted; in SQE, only on the send queue. A post
// that this misses sees the state and rings the doorbell.
func (q *QP) flush() {
	cause := *q.failure.Load()
	q.comp.flush(cause)
	if q.State() == Error {
		q.resp.flushReceives(cause)
		q.raiseLastWQE()
	}
}

// raiseLastWQE raises the event if it is due, once the receives are in their sink.
func (q *QP) raiseLastWQE() {
	if q.lastWQEDue && !q.resp.hasTaken && q.withheld == 0 {
		q.lastWQEDue = false
		q.raise(LastWQEReached, nil)
	}
}

// checkOverrun takes the result of adding a completion. A QP whose sink has overrun
// fails on the next turn, when no caller is in the middle of its queues.
func (q *QP) checkOverrun(err error) {
	if err != nil && q.overrun == nil {
		q.overrun = err
		q.schedule()
	}
}

// failRequest completes the front request with an error. That fails an RC QP,
// and the send queue of any other.
func (q *QP) failRequest(status cq.Status, cause error) {
	w, state := q.sq.front(), SQE
	if q.typ == RC {
		state = Error
	}
	own := fmt.Errorf("%v: %w", w.Op, cause)
	q.enter(state, fmt.Errorf("%v failed (%v): %w", w, status.Error(), cause))
	q.comp.complete(w, status, own)
	if q.resp.ownNAK != nil {
		q.resp.report(q.resp.ownNAK)
	}
	q.flush()
}

// failResponder fails the QP for a packet that its responder could not take.
func (q *QP) failResponder(n *nak) {
	if q.State() != Error {
		q.enter(Error, fmt.Errorf("it %w", n.cause))
		q.resp.report(n)
		q.flush()
	}
}
