package qp

import (
	"errors"
	"fmt"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// UC and UD have no ACKs, and so no window: nothing paces them but the bound on
// a turn. A request completes once the batch that borrows its memory has gone,
// which is by the next doorbell.

// streamQuantum is the most packets that a UC or UD QP sends in one turn.
const streamQuantum = 16

// stream is one turn.
func (q *QP) stream(out *link.Batch) {
	r := &q.req
	for n := 0; n < streamQuantum && !out.Full() && q.sendable(); n++ {
		w, i := q.current()
		if fault := q.request(out, w, i, i+1); fault != nil {
			q.onBadRequest(fault)
			break
		}
		q.advance(w, 1)
	}
	if r.next != r.acked {
		q.e.doorbells.Ring(&q.button)
	}
}

// retireSent completes the requests whose last packet has gone.
func (q *QP) retireSent() {
	r := &q.req
	for r.acked, r.blocked = r.next, false; q.sq.head != r.cur; {
		q.succeed(q.sq.front())
	}
}

// onUnreliable takes a UC packet. Whatever is wrong with one costs its message,
// whose receive then serves the next; only a bad receive fails the QP.
func (q *QP) onUnreliable(p *wire.Packet) {
	r := &q.resp
	if p.Op.First() || p.PSN != r.expect {
		r.kind, r.done = 0, 0
	}
	if !p.Op.First() && r.kind == 0 {
		q.e.counters.Inc(stats.DropSequence)
		return
	}
	no := q.execute(p)
	if no == nil {
		return
	}
	r.kind, r.done = 0, 0
	switch {
	case no == notReady:
		q.e.counters.Inc(stats.DropNoReceive)
	case no.status == abi.LocalLength, no.nak == wire.NAKOperational, errors.Is(no.cause, errForced):
		q.failResponder(no, fmt.Errorf("could not take %v (PSN %v) from %v: %w", p.Op, p.PSN, q.attr.Dest, no.cause))
	default:
		q.e.counters.Inc(stats.DropRefused)
	}
}
