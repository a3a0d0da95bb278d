package qp

import (
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

// What the responder sends leaves in PSN order: the answers to READs and
// atomics, then one ACK or NAK for all the rest. An ACK that overtook an answer
// would tell the requester that the answer was lost.

// An acknowledgement is the ACK or NAK that is due. A newer one replaces it.
type acknowledgement struct {
	due      bool
	syndrome wire.Syndrome
	psn      wire.PSN
}

// A reply is the record of a READ or atomic, kept to answer it and to answer
// it again.
type reply struct {
	op       wire.Opcode // the request's
	answered bool        // in full, at least once
	psn      wire.PSN
	msn      uint32
	packets  uint32
	// The answer under way runs from packet "from" and has reached "next".
	from, next uint32

	rkey     mr.Key
	length   uint32
	addr     uint64
	original uint64
}

func (r *reply) unsent() bool { return r.next < r.packets }

// rest returns the range that the next packets of a READ's answer carry, if they are at most so many.
func (r *reply) rest(packets int, mtu uint32) (addr uint64, n uint32) {
	offset := r.next * mtu
	return r.addr + uint64(offset), min(uint32(packets)*mtu, r.length-offset)
}

// replies is a ring of the newest records, at least as many as MaxDestReadAtomic
// once it has any. Many QPs never do, and it would be a third of their memory.
type replies struct {
	ring   []reply
	oldest int
	unsent int // records with packets to send
	owed   int // records not yet answered once
}

// at returns the i-th oldest record.
func (s *replies) at(i int) *reply {
	i += s.oldest
	if i >= len(s.ring) {
		i -= len(s.ring)
	}
	return &s.ring[i]
}

// reserve makes room for depth records, keeping those that there are.
func (s *replies) reserve(depth int) {
	s.ring = slices.Insert(s.ring, s.oldest, make([]reply, max(0, depth-len(s.ring)))...)
}

// add makes r the newest record. Fewer are owed than the ring holds, and they
// are answered in order, so the one that goes has been answered.
func (s *replies) add(r reply) {
	slot := s.at(0)
	if slot.unsent() {
		s.unsent--
	}
	*slot = r
	s.oldest = (s.oldest + 1) % len(s.ring)
	s.unsent++
	s.owed++
}

// ackDelay is how long a message that asks for no ACK waits for one. It is well within a
// requester's shortestProbeDelay.
const ackDelay = time.Millisecond

// ackNow makes what is delayed due at once.
func (r *responder) ackNow() {
	r.releaseReplies()
	if r.ackAt != link.Never {
		r.acknowledge()
	}
}

func (r *responder) releaseReplies() {
	r.held = false
	r.schedule()
}

// RepeatACK has an RC QP send its last ACK several times more, if its device has met loss. It is
// for a QP that is about to end, and so will not answer the resend that a lost ACK would draw.
func (q *QP) RepeatACK() {
	const times = 4
	d, r := q.dev, &q.resp
	if d.counters.Load(stats.ResentPackets)+d.counters.Load(stats.DuplicateRequests)+d.counters.Load(stats.OutOfSequenceRequests) == 0 {
		return
	}
	d.link.Lock()
	defer d.link.Unlock()
	for i := 0; i < times && q.typ == RC && r.established && q.State() >= RTR && q.State() != Error; i++ {
		if !r.ack.due {
			r.acknowledge()
		}
		d.link.Flush()
	}
}

func (r *responder) acknowledge() {
	r.ack, r.ackAt = acknowledgement{true, wire.PlainACK, r.written}, link.Never
	r.schedule()
}

func (r *responder) scheduleNAK(s wire.Syndrome, psn wire.PSN) {
	r.ack, r.silent, r.ackAt = acknowledgement{true, s, psn}, true, link.Never
	r.schedule()
}

// depth returns the most READs and atomics that the peer may have outstanding. Linux and
// mlx5 round what was agreed up to a power of two.
func (r *responder) depth() int {
	if agreed := r.q.attr.MaxDestReadAtomic; agreed > 0 {
		return 1 << bits.Len(uint(agreed-1))
	}
	return 0
}

// owe records a READ or atomic that has been accepted.
func (r *responder) owe(p *link.Packet, packets uint32, original uint64) {
	r.msn++
	r.expect = p.PSN.Add(int(packets))
	r.ack.due, r.ackAt = false, link.Never // the answer acknowledges all before it
	if depth := r.depth(); len(r.replies.ring) < depth {
		r.replies.reserve(depth)
	}
	if r.q.observer != nil && p.Op == wire.ReadRequest && r.replies.unsent == 0 {
		r.held = r.q.observer.Answering()
	}
	r.replies.add(reply{
		op: p.Op, psn: p.PSN, msn: r.msn, packets: packets,
		rkey: mr.Key(p.RKey), length: p.Length, addr: p.Addr, original: original,
	})
	r.schedule()
}

// replay answers a duplicate READ, or the tail of one, from memory as it is
// now, and a duplicate atomic with its saved result.
func (r *responder) replay(p *link.Packet) {
	s := &r.replies
	for i := len(s.ring) - 1; i >= 0; i-- {
		old := s.at(i)
		skipped := uint32(p.PSN.Since(old.psn))
		if old.op != p.Op || skipped >= old.packets {
			continue
		}
		offset := skipped * r.q.mtu()
		if mr.Key(p.RKey) != old.rkey || p.Addr != old.addr+uint64(offset) || p.Length != old.length-offset {
			break
		}
		if !old.unsent() {
			s.unsent++
		}
		if skipped < old.next {
			old.from, old.next = skipped, skipped
		}
		r.schedule()
		return
	}
	r.q.count(stats.DropNoReplay)
}

func (r *responder) schedule() {
	switch q := r.q; {
	case r.replies.unsent > 0:
		if !q.inReplying {
			q.inReplying = true
			q.dev.replying.Push(q)
		}
	case r.ack.due && !q.inAcking:
		q.inAcking = true
		q.dev.acking.Push(q)
	}
}

// sendReplies is one turn at answering, oldest record first.
func (r *responder) sendReplies(out *link.Batch) {
	mostPackets := 32
	q, s := r.q, &r.replies
	if r.held {
		return
	}
	if q.peer != nil && q.peer.blocks > 0 {
		q.peer.awaitRoom(q)
		return
	}
	if q.limited && s.unsent > 0 {
		mostPackets = q.allowance(asResponder, q.path, mostPackets)
		if mostPackets == 0 {
			return
		}
	}
	before := len(out.Packets)
	defer func() { q.onSent(out.Packets[before:]) }()
	i, limit := 0, min(before+mostPackets, link.BatchSize)
	if s.unsent == s.owed { // no replay: the unsent records are the newest
		i = len(s.ring) - s.unsent
	}
	if q.dev.looksAhead() {
		r.gather(out, i, limit-before)
		defer q.dev.ahead.gather.End()
	}
	for s.unsent > 0 && len(out.Packets) < limit {
		reply := s.at(i)
		if !reply.unsent() {
			i++
			continue
		}
		if err := r.answer(out, reply, limit-len(out.Packets)); err != nil { // a right has ended under the READ
			psn := reply.psn.Add(int(reply.next))
			if !reply.answered || errors.Is(err, errs.OwnerGone) {
				clear(s.ring)
				s.unsent, s.owed = 0, 0
				r.reject(wire.ReadRequest, psn, &nak{syndrome: wire.NAKAccess, cause: err})
				return
			}
			// A late duplicate of a READ that has completed must not harm the
			// QP. Only a peer that still waits for it will heed this NAK.
			p := q.packet(out, wire.Ack, psn)
			p.Syndrome, p.MSN, reply.next = wire.NAKAccess, reply.msn, reply.packets
		}
		if !reply.unsent() {
			s.unsent--
			if !reply.answered {
				reply.answered = true
				s.owed--
				r.onReported(reply.msn)
			}
		}
	}
	r.schedule()
}

var readResponses = opcodeSet{wire.ReadResponseFirst, wire.ReadResponseMiddle, wire.ReadResponseLast, wire.ReadResponseOnly}

// answer adds the next packets of a reply: at least one, and at most so many.
func (r *responder) answer(out *link.Batch, reply *reply, most int) (err error) {
	q := r.q
	if reply.op == wire.FetchAdd || reply.op == wire.CompareSwap {
		p := q.packet(out, wire.AtomicAck, reply.psn)
		p.Syndrome, p.MSN, p.Original, reply.next = wire.PlainACK, reply.msn, reply.original, 1
		return nil
	}
	var data []byte // an atomic write and a flush get an empty READ response
	mtu := int(q.mtu())
	if reply.op == wire.ReadRequest && reply.length > 0 {
		data, err = r.read(out, reply, most)
		if err != nil {
			return err
		}
	}
	for {
		p := q.packet(out, readResponses.pick(reply.next == reply.from, reply.next+1 == reply.packets), reply.psn.Add(int(reply.next)))
		p.Payload = data[:min(mtu, len(data))]
		if p.Op != wire.ReadResponseMiddle {
			p.Syndrome, p.MSN = wire.PlainACK, reply.msn
		}
		data = data[len(p.Payload):]
		reply.next++
		if !reply.unsent() || len(data) < min(mtu, int(reply.length-reply.next*q.mtu())) {
			return nil
		}
	}
}

var errReadWithdrawn = errors.New("the QP's access flags no longer have RemoteRead")

// read returns the bytes for the next packets of a READ. It tests the rights each time, or a
// peer could repeat an old request for ever and see the memory as it is now.
func (r *responder) read(out *link.Batch, reply *reply, packets int) ([]byte, error) {
	mtu := r.q.mtu()
	addr, n := reply.rest(packets, mtu)
	if r.q.attr.Access&mr.RemoteRead == 0 {
		return nil, errReadWithdrawn
	}
	region, err := r.region(reply.rkey, mr.RemoteRead, addr, n)
	switch {
	case err != nil:
		return nil, err
	case reply.answered:
		return region.FetchAgain(addr, int(min(n, mtu)), int(n), r.q.dev.scratch(out))
	}
	return region.Fetch(addr, int(min(n, mtu)), int(n), r.q.dev.scratch(out))
}

func (r *responder) sendAck(out *link.Batch) {
	if !r.ack.due || r.replies.unsent > 0 {
		return // sendReplies schedules it again
	}
	p := r.q.packet(out, wire.Ack, r.ack.psn)
	p.Syndrome, p.MSN, r.ack.due = r.ack.syndrome, r.msn, false
	r.onReported(r.msn)
}
