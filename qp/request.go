package qp

import (
	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// request adds the packet that stands for w's packets from i up to end, and reports whether
// it could. If w is bad it fails, but only once the requests before it have completed.
func (r *requester) request(out *link.Batch, w *Send, i, end uint32) bool {
	q := r.q
	offset, first, last := i*q.mtu(), i == 0, end == w.packets
	n := w.Length - offset
	if !last {
		n = (end - i) * q.mtu()
	}
	payload, fault := r.payload(out, w, offset, int(n))
	if fault != nil {
		r.badEntry = r.next != q.comp.acked
		if !r.badEntry {
			q.failRequest(fault.Status, fault.Cause)
		}
		return false
	}
	if w.Op.Answered() {
		r.ask(out, w, offset, n).Payload = payload
		return true
	}
	r.add(out, w, requestOpcodes[w.Op].pick(first, last), payload)
	if q.typ == UD {
		q.dev.address(&out.Packets[len(out.Packets)-1], w.To, q.num, q.attr.QKey)
	}
	return true
}

// add adds the next packet of a SEND or WRITE.
func (r *requester) add(out *link.Batch, w *Send, op wire.Opcode, payload []byte) {
	p := r.q.packet(out, op, r.psn(r.next))
	p.Payload = payload
	if op.First() && !w.Op.Sends() {
		p.Addr, p.RKey, p.Length = w.RemoteAddr, uint32(w.RKey), w.Length
	}
	if !op.Last() {
		return
	}
	p.AckReq, p.Solicited = r.q.typ == RC && r.needsAck(w), w.Solicited && w.Op != cq.OpWrite
	switch w.Op {
	case cq.OpSendImm, cq.OpWriteImm:
		p.Imm = w.Imm
	case cq.OpSendInv:
		p.Invalidate = uint32(w.RKey)
	}
}

// payload returns n bytes of w's message from offset on. With the first it tests the whole
// list, so that no part of a bad message is sent.
func (r *requester) payload(out *link.Batch, w *Send, offset uint32, n int) ([]byte, *Fault) {
	switch {
	case w.Fault != nil || w.Op.Fetches():
		return nil, w.Fault
	case len(w.SGL) == 0:
		return w.Inline[offset:][:n], nil
	}
	b, err := r.q.keys.Fetch(w.SGL, offset, n, n, r.q.dev.scratch(out))
	if err == nil && offset == 0 && w.packets > 1 {
		err = r.q.keys.Check(w.SGL)
	}
	if err != nil {
		return nil, &Fault{cq.LocalProtection, err}
	}
	return b, nil
}

// middles adds up to most of w's middle packets from i on, and returns how many. They are
// nearly all that a bulk transfer sends, and share one check of the key.
func (r *requester) middles(out *link.Batch, w *Send, i uint32, most int) int {
	q, mtu, n := r.q, int(r.q.mtu()), min(most, int(w.packets-1-i))
	if n <= 0 || len(w.SGL) == 0 {
		return 0
	}
	rest, err := q.keys.Fetch(w.SGL, i*uint32(mtu), mtu, n*mtu, q.dev.scratch(out))
	if err != nil {
		return 0 // the next packet fails by it
	}
	n = len(rest) / mtu
	op, psn := requestOpcodes[w.Op].middle, r.psn(r.next)
	for k := range n {
		q.packet(out, op, psn.Add(k)).Payload, rest = rest[:mtu], rest[mtu:]
	}
	return n
}

// ask adds a request that has an answer of its own. A READ asks for n bytes from
// offset on.
func (r *requester) ask(out *link.Batch, w *Send, offset, n uint32) *wire.Packet {
	p := r.q.packet(out, requestOpcodes[w.Op].only, r.psn(r.next))
	p.AckReq, p.Addr, p.RKey = true, w.RemoteAddr+uint64(offset), uint32(w.RKey)
	switch {
	case w.Op.Atomic():
		p.Swap, p.Compare = w.Swap, w.Compare
	case w.Op == cq.OpFlush:
		p.Length, p.Placement, p.Selectivity = w.Imm, w.Placement, w.Selectivity
	default:
		p.Length = n
	}
	return p
}

// opcodeSet is the opcodes of one operation, by their place in a message.
type opcodeSet struct{ first, middle, last, only wire.Opcode }

func (s *opcodeSet) pick(first, last bool) wire.Opcode {
	switch {
	case first && last:
		return s.only
	case first:
		return s.first
	case last:
		return s.last
	}
	return s.middle
}

var requestOpcodes = [...]opcodeSet{
	cq.OpSend:        {wire.SendFirst, wire.SendMiddle, wire.SendLast, wire.SendOnly},
	cq.OpSendImm:     {wire.SendFirst, wire.SendMiddle, wire.SendLastImm, wire.SendOnlyImm},
	cq.OpSendInv:     {wire.SendFirst, wire.SendMiddle, wire.SendLastInv, wire.SendOnlyInv},
	cq.OpWrite:       {wire.WriteFirst, wire.WriteMiddle, wire.WriteLast, wire.WriteOnly},
	cq.OpWriteImm:    {wire.WriteFirst, wire.WriteMiddle, wire.WriteLastImm, wire.WriteOnlyImm},
	cq.OpRead:        {only: wire.ReadRequest},
	cq.OpFetchAdd:    {only: wire.FetchAdd},
	cq.OpCompareSwap: {only: wire.CompareSwap},
	cq.OpAtomicWrite: {only: wire.AtomicWrite},
	cq.OpFlush:       {only: wire.Flush},
}
