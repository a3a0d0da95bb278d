package qp

import (
	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

// The responder's receives come from the QP's own queue or from an SRQ.

// receive returns the one that the message in progress, or else the next,
// goes into; nil if none is posted.
func (r *responder) receive() *Recv {
	if r.hasTaken {
		return &r.taken
	}
	queue := r.q.receives()
	if queue.refill != nil && !queue.pending() {
		queue.refill()
	}
	if queue.pending() {
		return queue.front()
	}
	return nil
}

// takeReceive returns the receive, which must be there, and keeps other QPs from taking it.
func (r *responder) takeReceive() *Recv {
	if r.q.srq == nil {
		return r.q.rq.front()
	}
	if !r.hasTaken {
		r.q.srq.take(&r.taken)
		r.hasTaken = true
	}
	return &r.taken
}

// deliver completes the receive with the message that p ends. c has its length.
func (r *responder) deliver(p *link.Packet, c *cq.Completion) error {
	c.Op, c.HasImm, c.Imm, c.Solicited, c.Invalidated = cq.OpRecv, p.Op.HasImm(), p.Imm, p.Solicited, mr.Key(p.Invalidate)
	if p.Op.Kind() == wire.KindWrite {
		c.Op = cq.OpRecvWriteImm
	}
	r.q.count(stats.Receives)
	return r.completeReceive(c)
}

// completeReceive finishes the receive with c.
func (r *responder) completeReceive(c *cq.Completion) error {
	q, w := r.q, r.takeReceive()
	c.ID, c.Source, c.Frees = w.ID, &q.rq.source, 1
	w.SGL.Forget()
	if q.observer != nil {
		q.observeFinished(cq.RecvQueue, c)
	}
	r.hasTaken = false
	if q.srq == nil {
		q.rq.head = q.rq.after(q.rq.head)
	}
	err := q.push(q.rq.sink, c)
	if err != nil && q.srq != nil {
		q.srq.freed.Add(1) // no poll will, and other QPs need the slot
	}
	return err
}

// flushReceives leaves an SRQ's receives alone, but for one that the QP has taken.
func (r *responder) flushReceives(cause error) {
	for r.hasTaken || r.q.rq.pending() {
		r.q.checkOverrun(r.completeReceive(&cq.Completion{Status: cq.Flushed, Cause: cause}))
	}
}

// discardReceives ends the QP's own receives without completions. Those that it took
// from an SRQ complete, or the program could never tell which buffers are free again.
func (r *responder) discardReceives(cause error) {
	q := r.q
	if q.srq != nil {
		r.flushReceives(cause)
	}
	q.publishWithheld()
	if q.srq != nil {
		q.rq.sink.Abandon(&q.rq.source)
	} else {
		q.rq.reset()
	}
}
