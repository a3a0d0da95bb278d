package qp

import (
	"encoding/binary"
	"fmt"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A completer takes what the peer says to a QP's requests, completes them, and has the
// requester send again what is lost.
type completer struct {
	q     *QP
	acked uint64 // the oldest packet not acknowledged, which is in the send queue's front entry

	keepAliveSent bool  // and unanswered
	otherAnswers  uint8 // counts those that were, and RNR NAKs

	recovery
}

// outstanding reports whether a packet awaits its acknowledgement.
func (c *completer) outstanding() bool { return c.q.typ == RC && c.acked != c.q.req.high }

// onResponse takes an ACK, a NAK, or the answer to a READ or atomic. Each of
// them acknowledges the SENDs and WRITEs before its PSN.
func (c *completer) onResponse(p *link.Packet) {
	q, r := c.q, &c.q.req
	ahead := p.PSN.Since(r.psn(c.acked))
	packet, isAck := c.acked+uint64(ahead), p.Op == wire.Ack
	switch s := p.Syndrome; {
	// Until it has executed a SEND, WRITE or atomic, rxe answers a keepalive with PSN 0xffffff.
	case c.keepAliveSent && (ahead < 0 || isAck && s.IsACK() && packet >= r.high):
		c.keepAliveSent = false
		c.otherAnswers++
		return
	case ahead < 0:
		q.count(stats.DropStaleResponse)
		return
	case packet >= r.high:
		q.count(stats.DropUnsentPSN)
		return
	case !s.IsACK() && (!isAck || !s.IsRNR() && (s < wire.NAKSequence || s > wire.NAKOperational)):
		q.count(stats.DropSyndrome)
		return
	case isAck && s.IsACK():
		packet++
	}

	q.window.heard = true
	switch {
	case !c.ackUpTo(packet):
		// A READ or atomic before this PSN lacks its answer: an implied NAK.
		q.count(stats.DropResponseGap)
		c.onLoss(q.dev.now())
	case !isAck:
		c.onAnswer(p)
	case !p.Syndrome.IsACK():
		c.onNAK(p.Syndrome)
	}
	r.schedule()
}

// ackUpTo acknowledges the packets before end, and reports whether it could:
// only its answer acknowledges a READ or atomic.
func (c *completer) ackUpTo(end uint64) bool {
	cost := 0
	for c.acked < end {
		w := c.q.sq.front()
		if w.Op.Answered() {
			break
		}
		cost += c.retire(w, uint32(min(end-w.first, uint64(w.packets))))
	}
	if cost > 0 {
		c.onProgress(cost)
	}
	return c.acked == end
}

// onAnswer takes the READ response or atomic result for the oldest packet not
// acknowledged. Peers differ on the opcodes of a READ that is answered again
// from its middle, so only the length is held against them.
func (c *completer) onAnswer(p *link.Packet) {
	q, w := c.q, c.q.sq.front()
	i, mtu, data := uint32(c.acked-w.first), q.mtu(), p.Payload
	switch {
	case p.Op == wire.AtomicAck && w.Op.Atomic():
		data = binary.NativeEndian.AppendUint64(q.dev.word[:0], p.Original)
	case p.Op == wire.AtomicAck || w.Op.Atomic() || !w.Op.Answered():
		q.failRequest(cq.BadResponse, fmt.Errorf("%s answered PSN %v with %v", q.peerName(), p.PSN, p.Op))
		return
	}
	var want uint32
	if w.Op.Fetches() {
		want = min(mtu, w.Length-i*mtu)
	}
	if uint32(len(data)) != want {
		q.failRequest(cq.BadResponse, fmt.Errorf("%s answered with %d bytes where %d were due; is its path MTU %d too?", q.peerName(), len(data), want, mtu))
		return
	}
	if err := q.store(p, &q.keys, w.SGL, i*mtu, data); err != nil {
		q.failRequest(cq.LocalProtection, err)
		return
	}
	if r := &q.req; r.next > c.acked && i+1 == r.chunkEnd(w, i) {
		r.fetches--
	}
	c.onProgress(c.retire(w, i+1))
}

// retire acknowledges the packets of the front entry w before end. If those are all, it
// completes w and the key operations that have run behind it. It returns their cost.
func (c *completer) retire(w *Send, end uint32) (cost int) {
	q, r := c.q, &c.q.req
	cost = r.cost(w, uint32(c.acked-w.first), end)
	c.acked = w.first + uint64(end)
	if end == w.packets {
		c.succeed(w)
		for r.hadKeyOps && !r.drained() && q.sq.front().Op.Local() {
			c.succeed(q.sq.front())
		}
	}
	return cost
}

// retireSent completes the UC or UD requests whose last packet has left, which is by the
// next doorbell unless the network has had to keep it.
func (c *completer) retireSent() {
	q := c.q
	for q.sq.head != q.req.cur {
		if q.awaitsRoomFor(q.sq.front()) {
			return
		}
		c.succeed(q.sq.front())
	}
	c.acked, q.req.badEntry = q.req.next, false
}

// succeed finishes w, which is the front request.
func (c *completer) succeed(w *Send) {
	if w.Op.Sends() {
		c.q.countCommon(stats.Sends)
	}
	if w.Signaled {
		c.complete(w, cq.Success, nil)
	} else {
		c.finish(w, nil)
	}
}

// complete finishes w, which is the front request, with a completion.
func (c *completer) complete(w *Send, status cq.Status, cause error) {
	q, sq := c.q, &c.q.sq
	done, err := sq.outlet.add(w.ID)
	done.Frees = sq.skipped + 1
	if status != cq.Success {
		done.Status, done.Cause = status, cause
	} else if w.Op.Fetches() {
		done.Op, done.Length = w.Op, w.Length
	} else {
		done.Op = w.Op
	}
	c.finish(w, done)
	sq.skipped = 0
	q.checkOverrun(err)
}

// finish takes w off the queue. A poster may reuse w as soon as done is polled.
func (c *completer) finish(w *Send, done *cq.Completion) {
	if w.HoldsMemory || c.q.req.resolved || c.q.observer != nil {
		c.forget(w, done)
	}
	c.q.sq.skip()
}

// forget lets go of the program's memory, which w's slot would keep from the garbage collector.
func (c *completer) forget(w *Send, done *cq.Completion) {
	q := c.q
	q.leaveView(w)
	w.SGL.Forget()
	w.Region = nil
	if q.observer != nil {
		q.observer.Finished(cq.SendQueue, done)
	}
}

// flush completes all that is posted.
func (c *completer) flush(cause error) {
	sq, r := &c.q.sq, &c.q.req
	for sq.pending() {
		c.complete(sq.front(), cq.Flushed, cause)
		c.q.dev.completions.limit()
	}
	c.acked, r.badEntry = r.next, false
	r.cur, r.fresh, r.tail, r.posted = sq.head, sq.head, sq.head, sq.head
}

// onNAK takes a NAK of the oldest packet not acknowledged.
func (c *completer) onNAK(s wire.Syndrome) {
	switch q, w := c.q, c.q.sq.front(); {
	case s == wire.NAKSequence:
		q.count(stats.ReceivedSequenceNAKs)
		c.onLoss(q.dev.now())
	case s == wire.NAKAccess && (w.Op == cq.OpSendInv || w.Op == cq.OpFlush):
		c.failRemotely(cq.RemoteAccess, "refused rkey %v", w.RKey)
	case s == wire.NAKAccess:
		c.failRemotely(cq.RemoteAccess, "refused %d bytes at %#x with rkey %v", w.Length, w.RemoteAddr, w.RKey)
	case s == wire.NAKInvalidRequest:
		c.failRemotely(cq.RemoteInvalidRequest, "found the request (%d bytes, path MTU %d) invalid", w.Length, q.mtu())
	case s == wire.NAKOperational:
		c.failRemotely(cq.RemoteOperation, "could not carry out the request (%d bytes)", w.Length)
	default:
		q.count(stats.ReceivedRNR)
		c.otherAnswers++
		c.onRNR(q.dev.now(), s)
	}
}

// failRemotely fails the front request for what the peer did.
func (c *completer) failRemotely(status cq.Status, format string, args ...any) {
	c.q.failRequest(status, c.q.withPeersCause(fmt.Errorf("%s %s", c.q.peerName(), fmt.Sprintf(format, args...))))
}
