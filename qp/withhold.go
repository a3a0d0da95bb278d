package qp

import (
	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/fifo"
)

// A program may exit as soon as it has polled a receive. So, as on a card, the ACK
// or NAK that the sender asked for is on its way before the completion can be seen.

// withheldCompletions is those that wait for that, or behind one of their QP's that does.
type withheldCompletions struct {
	queue fifo.Queue[withheld]
	acked bool // the batch in hand has an ACK that one of them waits for
	// A sink is an interface, so a completion that is passed to it must be on the heap.
	inHand withheld
}

type withheld struct {
	q    *QP
	msn  uint32 // that the responder must have reported
	sink cq.Sink
	cq.Completion
}

// push adds c to a sink of q's, now or once what the responder has to report has left.
func (q *QP) push(sink cq.Sink, c *cq.Completion) (err error) {
	all, r := &q.dev.withheld, &q.resp
	w := &all.inHand
	w.Completion = *c
	if c.Source.Queue == cq.RecvQueue && r.ack.due && !r.held {
		r.awaitedMSN = r.msn
	} else if q.withheld == 0 {
		err = sink.Push(&w.Completion)
		w.Source, w.Cause = nil, nil
		return err
	}
	if err = sink.Reserve(&w.Completion); err == nil {
		q.withheld++
		all.queue.Push(withheld{q, r.awaitedMSN, sink, *c})
	}
	w.Source, w.Cause = nil, nil
	return err
}

// onReported follows the adding of a packet that acknowledges the messages up to msn.
func (r *responder) onReported(msn uint32) {
	if int32(msn-r.reportedMSN) > 0 {
		r.reportedMSN = msn
	}
	if r.q.withheld > 0 {
		r.q.dev.withheld.acked = true
	}
}

func (all *withheldCompletions) publishAcked() {
	all.acked = false
	all.publish(func(w *withheld) bool { return int32(w.q.resp.reportedMSN-w.msn) >= 0 && w.q.peer.blocks == 0 })
}

// publishWithheld is for a QP that will not wait for its ACK.
func (q *QP) publishWithheld() {
	if q.withheld > 0 {
		q.dev.withheld.publish(func(w *withheld) bool { return w.q == q })
	}
	if q.observer != nil {
		q.observer.Publishing()
	}
}

func (all *withheldCompletions) publish(due func(*withheld) bool) {
	w := &all.inHand
	for range all.queue.Len() {
		*w = all.queue.Pop()
		if !due(w) {
			all.queue.Push(*w)
			continue
		}
		w.q.withheld--
		w.sink.PushReserved(&w.Completion)
		w.q.raiseLastWQE()
	}
	*w = withheld{}
}
