package qp

import (
	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// As in TCP's header prediction, a short test leads straight to the steps that the general code would reach
// in the usual case. It changes nothing before it has passed, and calls the same functions after.

// sendPredicted gives the one QP that has posted its turn at once, if its window has room and nobody waits for it.
// It reports whether that leaves nothing else to send.
func (d *Device) sendPredicted(out *link.Batch) bool {
	q := d.scheduled.Front()
	r, w := &q.req, q.window
	if d.scheduled.Len() > 1 || d.unpredicted || q.typ != RC || q.State() != RTS || q.overrun != nil || q.limited || q.comp.oneAtATime ||
		w.waiting() != 0 || !w.regular.hasRoom(w.size) {
		return false
	}
	r.fetch()
	if !r.sendable() {
		return false
	}
	d.scheduled.Pop()
	q.inScheduled = false
	w.serveQP(q, out, &w.regular, w.size)
	return d.sending.Len() == 0
}

// sendWhole begins a turn with the new SENDs and WRITEs that take one packet each, as far as budget allows. It
// stops at any other, and at any failure, which sendAny then meets again. It returns their cost, and the last.
func (r *requester) sendWhole(out *link.Batch, budget int) (spent int, last *Send) {
	q := r.q
	if r.cur != r.fresh || r.next != r.high || q.comp.oneAtATime || r.badEntry || q.dev.unpredicted {
		return 0, nil
	}
	for ; r.cur != r.tail && !out.Full(); r.cur = q.sq.after(r.cur) {
		w := q.sq.at(r.cur)
		cost, payload := link.Cost(1, int(w.Length)), w.Inline
		if !w.whole(q.mtu()) || spent+cost > budget {
			break
		}
		if len(w.SGL) > 0 {
			payload = q.keys.Borrow(w.SGL)
			if payload == nil {
				break
			}
		}
		r.add(out, w, requestOpcodes[w.Op].only, payload)
		r.observeSent()
		w.first, w.packets = r.next, 1
		r.next++
		spent, last = spent+cost, w
	}
	r.high, r.fresh = r.next, r.cur
	if r.cur != r.tail {
		r.passKeyOps()
	}
	return spent, last
}

// whole reports whether w is a SEND or WRITE of one packet, which waits for nothing.
func (w *Send) whole(mtu uint32) bool {
	return w.Op <= cq.OpWriteImm && w.Length <= mtu && !w.Fence && w.Fault == nil
}

// expects reports whether p is from the peer of a connected QP in RTS, and has nothing unusual about it.
func (q *QP) expects(p *link.Packet) bool {
	return p.PKey == wire.DefaultPKey && p.Op.Service() == q.service && !p.Path.TrafficClass.Congested() &&
		q.State() == RTS && q.peer != nil && p.Path.Src == q.peer.path.Dst && len(q.dev.groups) == 0
}

// finishStream saves a batch for the UC or UD QP that has just sent all that it has, by letting it proceed at once.
func (d *Device) finishStream() {
	q := d.streamed
	d.streamed = nil
	q.proceed()
	if d.busy() {
		d.link.Schedule()
	}
}
