package qp

import (
	"slices"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/fifo"
)

// Completions are built in one list, and go to their sinks together: after a batch of packets, and before
// anything else that the program could see.
//
// A program may exit as soon as it has polled a receive. So, as on a card, the ACK or NAK that the sender
// asked for is on its way before the completion can be seen. Until then that is withheld, and so are its QP's later ones.

// completions is those that have room in their sinks, and are not there yet.
type completions struct {
	list     []cq.Completion // zero beyond its length
	holds    []hold          // one for each
	withheld int
	changed  bool            // since the end of the last batch
	drained  fifo.Queue[*QP] // those whose LastWQEReached waits only for the publishing
	lost     cq.Completion   // stands for one that its sink has no room for
}

type hold struct {
	outlet   *outlet
	withheld bool
	msn      uint32 // that the responder must have reported
}

// An outlet is where the completions of one of a QP's queues go.
type outlet struct {
	q      *QP
	sink   cq.Sink
	source cq.Source
}

// add returns a completion of the request with that ID, for the caller to fill in. After an error it is lost.
func (o *outlet) add(id uint64) (*cq.Completion, error) {
	q := o.q
	all, r := &q.dev.completions, &q.resp
	if !o.sink.Reserve() {
		all.publish() // before the events that the overrun raises
		all.lost = cq.Completion{ID: id, Source: &o.source}
		return &all.lost, o.sink.Lose(&o.source, id)
	}
	withheld := q.withheld > 0
	if r.ack.due && o.source.Queue == cq.RecvQueue && !r.held {
		withheld, r.awaitedMSN = true, r.msn
	}
	if withheld {
		q.withheld++
		all.withheld++
	}
	n := len(all.list)
	if n == cap(all.list) {
		all.grow()
	}
	all.list, all.holds, all.changed = all.list[:n+1], all.holds[:n+1], true
	all.holds[n] = hold{o, withheld, r.awaitedMSN}
	c := &all.list[n]
	c.ID, c.Source = id, &o.source
	return c, nil
}

func (all *completions) grow() {
	all.list = slices.Grow(all.list, 1)
	all.holds = slices.Grow(all.holds, cap(all.list)-len(all.list))
}

// onReported follows the adding of a packet that acknowledges the messages up to msn.
func (r *responder) onReported(msn uint32) {
	if int32(msn-r.reportedMSN) > 0 {
		r.reportedMSN = msn
	}
	if r.q.withheld > 0 {
		r.q.dev.completions.changed = true
	}
}

// publishAcked is publish for when the network has every packet that has been added.
func (all *completions) publishAcked() {
	all.changed = false
	for i := 0; i < len(all.holds) && all.withheld > 0; i++ {
		if h := &all.holds[i]; h.withheld && int32(h.outlet.q.resp.reportedMSN-h.msn) >= 0 && h.outlet.q.peer.blocks == 0 {
			all.release(h)
		}
	}
	all.publish()
	for all.drained.Len() > 0 {
		all.drained.Pop().raiseLastWQE()
	}
}

// publishWithheld is for a QP that will not wait for its ACK.
func (q *QP) publishWithheld() {
	all := &q.dev.completions
	for i := 0; i < len(all.holds) && q.withheld > 0; i++ {
		if h := &all.holds[i]; h.withheld && h.outlet.q == q {
			all.release(h)
		}
	}
	all.publish()
	q.raiseLastWQE()
	if q.observer != nil {
		q.observer.Publishing()
	}
}

func (all *completions) release(h *hold) {
	q := h.outlet.q
	h.withheld = false
	all.withheld--
	q.withheld--
	if q.withheld == 0 && q.lastWQEDue {
		all.drained.Push(q)
	}
}

// publish gives the sinks those that are not withheld.
func (all *completions) publish() {
	list, holds, kept := all.list, all.holds[:len(all.list)], 0
	if len(list) == all.withheld {
		return
	}
	for i := 0; i < len(list); {
		h, end := &holds[i], i+1
		if h.withheld {
			list[kept], holds[kept] = list[i], *h
			kept++
		} else {
			for end < len(list) && holds[end].outlet == h.outlet && !holds[end].withheld {
				end++
			}
			h.outlet.sink.Push(list[i:end])
		}
		i = end
	}
	for i := kept; i < len(list); i++ {
		list[i], holds[i].outlet = cq.Completion{}, nil
	}
	all.list, all.holds = list[:kept], holds[:kept]
}

// limit keeps the list short while a deep queue is flushed.
func (all *completions) limit() {
	const most = 256
	if len(all.list)-all.withheld >= most {
		all.publish()
	}
}

// raise raises an event of the QP, behind its completions.
func (q *QP) raise(e Event, cause error) {
	q.dev.completions.publish()
	q.raiser(e, cause)
}
