package observe

import (
	"errors"
	"sync/atomic"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/qp"
)

// faults is what a test has asked of one QP. The gate guards it.
type faults struct {
	permits int // requests that may start although the device is holding
	forced  map[requestID]forcedStatus
}

type requestID struct {
	queue cq.Queue
	id    uint64
}

type forcedStatus struct {
	status cq.Status
	fired  *atomic.Bool
}

var errForced = errors.New("the test forced this status")

// Permit lets n more requests start, and reports whether the device is holding.
func (o *QP) Permit(n int) (holding bool) {
	o.dev.withGate(func() {
		holding = o.dev.holding
		o.permits += min(n, 1<<30-o.permits)
		o.q.Schedule()
	})
	return holding
}

// Force makes the oldest request with an ID fail, or else the next to be posted, and then
// sets fired. It reports false for a send that has left behind another.
func (o *QP) Force(queue cq.Queue, id uint64, status cq.Status, fired *atomic.Bool) (ok bool) {
	var found, tooLate bool
	o.dev.withGate(func() {
		if queue == cq.SendQueue {
			found, tooLate = o.q.FailSend(id, qp.Fault{Status: status, Cause: errForced})
		}
		if found {
			fired.Store(!tooLate)
			return
		}
		if o.forced == nil {
			o.forced = map[requestID]forcedStatus{}
		}
		o.forced[requestID{queue, id}] = forcedStatus{status, fired}
	})
	return !tooLate
}

// FailsReceives implements [qp.Observer].
func (o *QP) FailsReceives() bool { return len(o.forced) > 0 }

// Starting implements [qp.Observer].
func (o *QP) Starting(r qp.Request) (fault *qp.Fault, hold bool) {
	var about requestID
	switch {
	case r.Recv != nil:
		about = requestID{cq.RecvQueue, r.Recv.ID}
	case o.dev.holding && o.permits == 0, o.jitter != nil && !o.jitter.Fetch(o.q):
		return nil, true
	default:
		about, o.permits = requestID{cq.SendQueue, r.Send.ID}, max(0, o.permits-1)
	}
	if r.Send != nil && o.dev.OnSend != nil {
		fault = o.dev.OnSend()
	}
	f, forced := o.forced[about]
	if !forced {
		return fault, false
	}
	delete(o.forced, about)
	f.fired.Store(true)
	return &qp.Fault{Status: f.status, Cause: errForced}, false
}
