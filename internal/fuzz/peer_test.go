package fuzz

import (
	"slices"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// What the peer sends to QPs. It reads their PSNs from Query.

func (w *world) record(h *host, p *wire.Packet) {
	if isMAD(p) {
		w.recordMAD(h, p)
		return
	}
	const responses = wire.KindAck | wire.KindAtomicAck | wire.KindReadResponse
	for _, q := range w.qps {
		if q.service == rc && p.Op.Service() == rc && p.Op.Kind()&responses == 0 && q.talksTo(h, p) {
			// A QP that goes back will send the later ones again.
			q.unanswered = append(slices.DeleteFunc(q.unanswered, func(u wire.Packet) bool { return u.PSN.Since(p.PSN) >= 0 }), *p)
		}
	}
}

func (q *queuePair) mtu() int { return max(int(q.attr.PathMTU), int(verbs.MTU256)) }

func (q *queuePair) packet(op wire.Opcode, psn wire.PSN) wire.Packet {
	return wire.Packet{
		Op: op.On(q.service), PKey: wire.DefaultPKey, DestQP: uint32(q.QPN()), PSN: psn,
		Syndrome: wire.PlainACK, QKey: uint32(q.attr.QKey), SrcQP: uint32(q.peerQPN),
	}
}

// cut returns the packets of a message of n bytes that begins like p.
func (w *world) cut(q *queuePair, p wire.Packet, n int, first, middle, last, only wire.Opcode) (packets []wire.Packet) {
	for chunk := range slices.Chunk(w.bytes(n), q.mtu()) {
		p.Op, p.Payload = middle.On(q.service), chunk
		packets, p.PSN = append(packets, p), p.PSN.Add(1)
	}
	if len(packets) == 0 {
		packets = append(packets, p)
	}
	end := &packets[len(packets)-1]
	packets[0].Op, end.Op = first.On(q.service), last.On(q.service)
	if len(packets) == 1 {
		end.Op = only.On(q.service)
	}
	end.AckReq, end.Solicited = !w.oneIn(3), w.oneIn(4)
	return packets
}

// aim points p at about n bytes that q's peer may reach, most of the time.
func (w *world) aim(q *queuePair, p *wire.Packet, need verbs.Access, n int) int {
	g := mostly(w.dice, w.grants, func(g *grant) bool {
		return g.live() && g.pd == q.pd && g.access&need != 0 && (g.only == nil || g.only == q) && len(g.cells) >= 16
	})
	p.Addr, n = w.within(g, n)
	p.RKey, p.Length = uint32(g.key), uint32(n)
	return n
}

// someRequest returns a message from psn on, and the PSN after it.
func (w *world) someRequest(q *queuePair, psn wire.PSN) (packets []wire.Packet, next wire.PSN) {
	p := q.packet(0, psn)
	ops := sendOps
	if q.service != rc {
		ops = ops[:map[wire.Service]int{ud: 2, uc: 4}[q.service]]
	}
	n := w.size(longest)
	if q.service == ud {
		n = w.size(q.mtu())
	}
	switch op := oneOf(w.dice, ops...); op {
	case verbs.OpSend:
		packets = w.cut(q, p, n, wire.SendFirst, wire.SendMiddle, wire.SendLast, wire.SendOnly)
	case verbs.OpSendImm:
		packets = w.cut(q, p, n, wire.SendFirst, wire.SendMiddle, wire.SendLastImm, wire.SendOnlyImm)
	case verbs.OpSendInv:
		h := mostly(w.dice, w.holders, func(h *holder) bool {
			return h.pd == q.pd && h.grant != nil && (h.kind == fastReg || h.grant.only == q)
		})
		p.Invalidate = uint32(h.key)
		if h.grant != nil {
			p.Invalidate = uint32(h.grant.key)
		}
		packets = w.cut(q, p, n/4, wire.SendFirst, wire.SendMiddle, wire.SendLastInv, wire.SendOnlyInv)
	case verbs.OpWrite:
		n = w.aim(q, &p, verbs.AccessRemoteWrite, n)
		packets = w.cut(q, p, n, wire.WriteFirst, wire.WriteMiddle, wire.WriteLast, wire.WriteOnly)
	case verbs.OpWriteImm:
		n = w.aim(q, &p, verbs.AccessRemoteWrite, n)
		packets = w.cut(q, p, n, wire.WriteFirst, wire.WriteMiddle, wire.WriteLastImm, wire.WriteOnlyImm)
	case verbs.OpRead:
		p.Op, n = wire.ReadRequest, w.aim(q, &p, verbs.AccessRemoteRead, n)
		return []wire.Packet{p}, psn.Add(max(1, (n+q.mtu()-1)/q.mtu()))
	case verbs.OpFlush:
		w.aim(q, &p, verbs.AccessFlushGlobal, n)
		p.Op, p.Placement, p.Selectivity = wire.Flush, 1, uint8(w.IntN(2))
		packets = append(packets, p)
	default:
		need := verbs.AccessRemoteAtomic
		p.Op, p.Swap = oneOf(w.dice, wire.FetchAdd, wire.CompareSwap), w.Uint64()
		if op == verbs.OpAtomicWrite {
			p.Op, p.Payload, need = wire.AtomicWrite, w.bytes(8), verbs.AccessRemoteWrite
		}
		w.aim(q, &p, need, 8)
		p.Addr = (p.Addr + uint64(w.IntN(8))) &^ 7
		packets = append(packets, p)
	}
	return packets, psn.Add(len(packets))
}

func (w *world) peerRequests() {
	q := w.pickQP(func(q *queuePair) bool { return len(q.unsaid) == 0 })
	var batch []wire.Packet
	psn := wire.NewPSN(uint32(q.attr.RecvPSN))
	for range oneOf(w.dice, 1, 1, 1, 2, 3, 5) {
		var message []wire.Packet
		message, psn = w.someRequest(q, psn)
		batch = append(batch, message...)
	}
	q.unsaid = batch
	w.sayMore(q)
}

func (w *world) peerGoesOn() {
	w.sayMore(mostly(w.dice, w.qps, func(q *queuePair) bool { return len(q.unsaid) > 0 }))
}

// sayMore may stop in the middle of a message, so that the program can act there.
func (w *world) sayMore(q *queuePair) {
	n := len(q.unsaid)
	if n > 1 && w.oneIn(4) {
		n = 1 + w.IntN(n-1)
	}
	batch := q.unsaid[:n]
	q.said, q.unsaid = newest(append(q.said, batch...), 24), q.unsaid[n:]
	w.transmit(batch)
}

func (w *world) peerRepeats() {
	q := mostly(w.dice, w.qps, func(q *queuePair) bool { return len(q.reads)+len(q.atomics) > 0 && q.attr.State != verbs.StateError })
	if len(q.said) == 0 {
		return
	}
	var batch []wire.Packet
	for range 1 + w.IntN(3) {
		wanted := oneOf(w.dice, wire.KindRead, wire.KindRead|wire.KindAtomic, ^wire.Kind(0))
		p := mostly(w.dice, q.said, func(p wire.Packet) bool { return p.Op.Kind()&wanted != 0 })
		if p.Op == wire.ReadRequest && w.oneIn(2) { // only its tail
			skip := w.IntN(int(p.Length)/q.mtu() + 1)
			p.PSN, p.Addr, p.Length = p.PSN.Add(skip), p.Addr+uint64(skip*q.mtu()), p.Length-uint32(skip*q.mtu())
		}
		batch = append(batch, p)
	}
	w.transmit(batch)
}

func (w *world) peerAnswers() {
	q := mostly(w.dice, w.qps, func(q *queuePair) bool { return len(q.unanswered) > 0 && q.attr.State != verbs.StateError })
	if len(q.unanswered) == 0 {
		w.transmit([]wire.Packet{q.packet(wire.Ack, wire.NewPSN(uint32(q.attr.SendPSN)).Add(w.IntN(3)-2))})
		return
	}
	var batch []wire.Packet
	n := oneOf(w.dice, len(q.unanswered), len(q.unanswered), 1+w.IntN(len(q.unanswered)))
	for i, asked := range q.unanswered[:n] {
		p := q.packet(wire.Ack, asked.PSN)
		switch kind := asked.Op.Kind(); {
		case i == n-1 && w.oneIn(5):
			p.Syndrome = oneOf(w.dice, wire.NAKSequence, wire.NAKSequence, wire.RNR(1), wire.RNR(uint8(w.IntN(32))), wire.NAKSequence+wire.Syndrome(w.IntN(5)))
		case kind == wire.KindRead:
			n := int(min(asked.Length, 4*longest))
			batch = append(batch, w.cut(q, p, n, wire.ReadResponseFirst, wire.ReadResponseMiddle, wire.ReadResponseLast, wire.ReadResponseOnly)...)
			continue
		case kind == wire.KindFlush, asked.Op == wire.AtomicWrite:
			p.Op = wire.ReadResponseOnly
		case kind == wire.KindAtomic:
			p.Op, p.Original = wire.AtomicAck, w.Uint64()
		case i < n-1 && !asked.AckReq:
			continue
		}
		batch = append(batch, p)
	}
	if !w.oneIn(6) { // else it answers them again later
		q.unanswered = q.unanswered[n:]
	}
	w.transmit(batch)
}

func (w *world) peerSendsJunk() {
	q := w.pickQP(anyQP)
	p := q.packet(wire.Opcode(w.IntN(32)), wire.NewPSN(uint32(oneOf(w.dice, q.attr.RecvPSN, q.attr.SendPSN-1))))
	b := p.Append(nil)
	const bthSize = 12
	copy(b[bthSize:], w.bytes(len(b)))
	if p.Parse(b) == nil {
		w.transmit([]wire.Packet{p})
	}
}

// transmit sends a batch, with which something may go wrong.
func (w *world) transmit(batch []wire.Packet) {
	if len(batch) == 0 {
		return
	}
	batch = slices.Clone(batch)
	for faults := oneOf(w.dice, 0, 0, 0, 0, 0, 0, 1, 1, 2); faults > 0 && len(batch) > 0; faults-- {
		switch i, j := w.IntN(len(batch)), w.IntN(len(batch)); w.IntN(8) {
		case 0:
			batch = slices.Delete(batch, i, i+1)
		case 1:
			batch = slices.Insert(batch, j, batch[i])
		case 2:
			batch[i], batch[j] = batch[j], batch[i]
		default:
			w.spoilPacket(&batch[i])
		}
	}
	from := w.peer
	if w.oneIn(25) {
		from = w.stranger
	}
	if len(batch) > 0 && batch[0].Op.Service() == ud && w.oneIn(4) {
		batch[0].DestQP = wire.MulticastQP
		w.send(from, &w.group, batch...)
		return
	}
	w.send(from, nil, batch...)
}

func (w *world) spoilPacket(p *wire.Packet) {
	switch w.IntN(12) {
	case 0, 1:
		p.Op = wire.Opcode(w.IntN(32)).On(p.Op.Service())
	case 2:
		p.Op = oneOf(w.dice, p.Op.On(rc), p.Op.On(uc), p.Op.On(ud), wire.CNP)
	case 3, 4:
		p.PSN = p.PSN.Add(oneOf(w.dice, -2, -1, 1, 2, 1<<23, 1<<23-1, w.IntN(1<<24)))
	case 5:
		p.Addr = spoil(w.dice, p.Addr)
	case 6:
		p.Length = spoil(w.dice, p.Length)
	case 7:
		p.RKey, p.Invalidate, p.QKey = spoil(w.dice, p.RKey), spoil(w.dice, p.Invalidate), spoil(w.dice, p.QKey)
	case 8, 9:
		p.Payload = w.bytes(oneOf(w.dice, len(p.Payload)+1, max(0, len(p.Payload)-1), w.size(wire.MaxPayload)))
	case 10:
		p.Syndrome, p.Placement, p.Selectivity, p.AckReq = wire.Syndrome(w.Uint32()), uint8(w.IntN(5)), uint8(w.IntN(4)), !p.AckReq
	case 11:
		if w.oneIn(2) {
			p.PKey = spoil(w.dice, p.PKey)
		} else {
			p.DestQP = oneOf(w.dice, 0, 1, wire.MulticastQP, uint32(oneOf(w.dice, w.qps...).QPN()))
		}
	}
}
