package qp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

// responder is the receiving half of a QP.
type responder struct {
	expect wire.PSN
	msn    uint32
	// silent is set by a NAK of expect. What follows that packet is dropped
	// without a word until it arrives.
	silent  bool
	dropped wire.PSN // the furthest packet beyond the gap
	// written is the newest SEND or WRITE packet done. ACKs name it and never
	// a READ or atomic, which only its answer may complete.
	written wire.PSN

	// The SEND or WRITE in progress.
	kind   wire.Kind // zero between messages
	done   uint32    // bytes so far
	length uint32    // this and the next two are for a WRITE
	rkey   mr.Key
	addr   uint64

	// volunteerAt is when to acknowledge a message that did not ask for it.
	volunteerAt link.Instant

	ack     acknowledgement
	replies replies
}

func (r *responder) start(psn wire.PSN) {
	r.expect, r.written, r.volunteerAt = psn, psn.Add(-1), link.Never
}

// A refusal is why the responder turns a packet down.
type refusal struct {
	nak    wire.Syndrome
	cause  error
	status abi.Status // for the receive that the packet uses; Success for none
}

// notReady is the one refusal that leaves the QP unharmed.
var notReady = &refusal{cause: errors.New("no receive is posted")}

func invalid(format string, args ...any) *refusal {
	return &refusal{nak: wire.NAKInvalidRequest, cause: fmt.Errorf(format, args...)}
}

// onRequest takes a request packet. The checks run in this order: PSN, opcode
// sequence, the QP's permission, resources, length, key.
func (q *QP) onRequest(now link.Instant, p *wire.Packet) {
	r := &q.resp
	if ahead := p.PSN.Since(r.expect); ahead != 0 {
		q.onOutOfOrder(p, ahead)
		return
	}
	gapUnreported := r.ack.due && r.ack.syndrome == wire.NAKSequence
	r.silent = false
	switch no := q.execute(now, p); no {
	case nil:
		if gapUnreported && r.dropped.Since(r.expect) >= 0 { // p was late, and what overtook it is lost
			q.nak(wire.NAKSequence, r.expect)
		}
	case notReady:
		q.e.counters.Inc(stats.SentRNR)
		q.nak(wire.RNR(q.attr.MinRNRTimer), r.expect)
	default:
		q.refuse(p.Op, p.PSN, no)
	}
}

func (q *QP) onOutOfOrder(p *wire.Packet, ahead int) {
	r := &q.resp
	if ahead > 0 {
		q.e.counters.Inc(stats.OutOfSequenceRequests)
		if !r.silent || p.PSN.Since(r.dropped) > 0 {
			r.dropped = p.PSN
		}
		if !r.silent {
			q.nak(wire.NAKSequence, r.expect)
		}
		return
	}
	q.e.counters.Inc(stats.DuplicateRequests)
	if p.Op.Kind()&(wire.KindRead|wire.KindAtomic) != 0 {
		q.replay(p)
	} else if !r.ack.due { // whatever is due says at least as much
		q.acknowledge()
	}
}

// refuse NAKs a packet and fails the QP.
func (q *QP) refuse(op wire.Opcode, psn wire.PSN, no *refusal) {
	if no.status == abi.Success && q.resp.kind == wire.KindSend && no.nak == wire.NAKInvalidRequest {
		no.status = abi.RemoteInvalidRequest
	}
	cause := fmt.Errorf("refused %v (PSN %v) from %v: %w", op, psn, q.attr.Dest, no.cause)
	q.nak(no.nak, psn)
	q.enterError(fmt.Errorf("it %w", cause))
	if no.status != abi.Success {
		q.report(q.rq.complete(&abi.Completion{ID: q.rq.front().ID, Status: no.status, Cause: cause}))
	}
	q.flush()
}

func (q *QP) execute(now link.Instant, p *wire.Packet) *refusal {
	r := &q.resp
	kind := p.Op.Kind()
	if first := p.Op.First(); first && r.kind != 0 {
		return invalid("the message before it has not ended")
	} else if !first && r.kind != kind {
		return invalid("no such message is in progress")
	}
	if need := rightFor(kind); q.attr.Access&need != need {
		return invalid("the QP's access flags (%v) lack %v", q.attr.Access, need)
	}
	switch kind {
	case wire.KindRead:
		return q.acceptRead(p)
	case wire.KindAtomic:
		return q.executeAtomic(p)
	}

	takesReceive := kind == wire.KindSend || p.Op.HasImm()
	if takesReceive && !q.rq.pending() {
		return notReady
	}
	no := q.checkPayload(p)
	if no == nil && kind == wire.KindSend {
		no = q.executeSend(p)
	} else if no == nil {
		no = q.executeWrite(p)
	}
	if no != nil {
		return no
	}
	r.kind, r.done = kind, r.done+uint32(len(p.Payload))
	if p.Op.Last() {
		length := r.done
		r.kind, r.done = 0, 0
		if takesReceive {
			if err := q.deliver(p, length); err != nil {
				return &refusal{nak: wire.NAKOperational, cause: err}
			}
		}
		r.msn++
	}
	r.written, r.expect = p.PSN, p.PSN.Add(1)
	if p.AckReq || r.ack.due { // a NAK not sent yet is out of date
		q.acknowledge()
	} else if p.Op.Last() && r.volunteerAt == link.Never {
		r.volunteerAt = now.Add(volunteerDelay)
		q.armTimer()
	}
	return nil
}

func rightFor(kind wire.Kind) mr.Access {
	switch kind {
	case wire.KindWrite:
		return mr.RemoteWrite
	case wire.KindRead:
		return mr.RemoteRead
	case wire.KindAtomic:
		return mr.RemoteAtomic
	}
	return 0
}

func (q *QP) checkPayload(p *wire.Packet) *refusal {
	n, mtu := len(p.Payload), q.attr.PathMTU
	if n > mtu || !p.Op.Last() && n != mtu || !p.Op.First() && n == 0 {
		return invalid("it carries %d bytes, and this QP's path MTU is %d", n, mtu)
	}
	return nil
}

func (q *QP) executeSend(p *wire.Packet) *refusal {
	r, sgl := &q.resp, q.rq.front().SGL
	if p.Op.HasInvalidate() {
		return &refusal{nak: wire.NAKAccess, status: abi.RemoteInvalidRequest,
			cause: fmt.Errorf("key %v is not one that can be invalidated", mr.Key(p.Invalidate))}
	}
	if end, room := uint64(r.done)+uint64(len(p.Payload)), min(capacity(sgl), abi.MaxMessage); end > room {
		return &refusal{nak: wire.NAKInvalidRequest, status: abi.LocalLength,
			cause: fmt.Errorf("the message has at least %d bytes, and receive %d has room for %d", end, q.rq.front().ID, room)}
	}
	if err := q.scatter(sgl, r.done, p.Payload); err != nil {
		return &refusal{nak: wire.NAKOperational, status: abi.LocalProtection, cause: err}
	}
	return nil
}

func (q *QP) executeWrite(p *wire.Packet) *refusal {
	r := &q.resp
	if p.Op.First() {
		r.rkey, r.addr, r.length = mr.Key(p.RKey), p.Addr, p.Length
	}
	n, left := uint32(len(p.Payload)), r.length-r.done
	if r.length > abi.MaxMessage || n > left || p.Op.Last() != (n == left) {
		return invalid("it carries %d bytes, with %d of %d still due", n, left, r.length)
	}
	target, err := q.remote(r.rkey, mr.RemoteWrite, r.addr+uint64(r.done), left, len(p.Payload))
	if err != nil {
		no := &refusal{nak: wire.NAKAccess, cause: err}
		if p.Op.HasImm() {
			no.status = abi.LocalAccess
		}
		return no
	}
	copy(target, p.Payload)
	return nil
}

// deliver completes the front receive with the message that p ends.
func (q *QP) deliver(p *wire.Packet, length uint32) error {
	c := abi.Completion{ID: q.rq.front().ID, Op: abi.OpRecv, Length: length, HasImm: p.Op.HasImm(), Imm: p.Imm}
	if p.Op.Kind() == wire.KindWrite {
		c.Op = abi.OpRecvWriteImm
	}
	q.e.counters.Inc(stats.Receives)
	return q.rq.complete(&c)
}

func (q *QP) checkReplyRoom() *refusal {
	if depth := q.attr.MaxDestReadAtomic; q.resp.replies.owed >= depth {
		return invalid("it exceeds this QP's MaxDestReadAtomic of %d outstanding READs and atomics", depth)
	}
	return nil
}

func (q *QP) acceptRead(p *wire.Packet) *refusal {
	if no := q.checkReplyRoom(); no != nil {
		return no
	}
	if p.Length > abi.MaxMessage {
		return invalid("it asks for %d bytes, more than a message holds", p.Length)
	}
	if _, err := q.remote(mr.Key(p.RKey), mr.RemoteRead, p.Addr, p.Length, 0); err != nil {
		return &refusal{nak: wire.NAKAccess, cause: err}
	}
	q.owe(p, q.packets(p.Length), 0)
	return nil
}

// executeAtomic needs no atomic instruction: like a card's, these operations
// are atomic with respect to the device, which runs one at a time.
func (q *QP) executeAtomic(p *wire.Packet) *refusal {
	const size = 8
	if no := q.checkReplyRoom(); no != nil {
		return no
	}
	if p.Addr%size != 0 {
		return invalid("its address %#x is not a multiple of 8", p.Addr)
	}
	target, err := q.remote(mr.Key(p.RKey), mr.RemoteAtomic, p.Addr, size, size)
	if err != nil {
		return &refusal{nak: wire.NAKAccess, cause: err}
	}
	old := binary.NativeEndian.Uint64(target)
	if p.Op == wire.FetchAdd {
		binary.NativeEndian.PutUint64(target, old+p.Swap)
	} else if old == p.Compare {
		binary.NativeEndian.PutUint64(target, p.Swap)
	}
	q.owe(p, 1, old)
	return nil
}
