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
func (c *completer) onResponse(now link.Instant, p *link.Packet) {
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
	case !c.ackUpTo(now, packet):
		// A READ or atomic before this PSN lacks its answer: an implied NAK.
		q.count(stats.DropResponseGap)
		c.onLoss(now)
	case !isAck:
		c.onAnswer(now, p)
	case !p.Syndrome.IsACK():
		c.onNAK(now, p.Syndrome)
	}
	r.schedule()
}

// ackUpTo acknowledges the packets before end, and reports whether it could:
// only its answer acknowledges a READ or atomic.
func (c *completer) ackUpTo(now link.Instant, end uint64) bool {
	before := c.acked
	for c.acked < end {
		w := c.q.sq.front()
		if w.Op.Answered() {
			break
		}
		c.retire(w, uint32(min(end-w.first, uint64(w.packets))))
	}
	if c.acked != before {
		c.onProgress(now)
	}
	return c.acked == end
}

// onAnswer takes the READ response or atomic result for the oldest packet not
// acknowledged. Peers differ on the opcodes of a READ that is answered again
// from its middle, so only the length is held against them.
func (c *completer) onAnswer(now link.Instant, p *link.Packet) {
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
	c.retire(w, i+1)
	c.onProgress(now)
}

// retire acknowledges the packets of the front entry w before end. If those are all, it
// completes w and the key operations that have run behind it.
func (c *completer) retire(w *Send, end uint32) {
	q, r := c.q, &c.q.req
	cost := r.cost(w, uint32(c.acked-w.first), end)
	r.share.release(cost)
	q.window.grow(cost)
	c.acked = w.first + uint64(end)
	if end == w.packets {
		c.succeed(w)
		for r.hadKeyOps && !r.drained() && q.sq.front().Op.Local() {
			c.succeed(q.sq.front())
		}
	}
	if r.next <= c.acked { // an answer from before going back has overtaken next
		r.next, r.cur = c.acked, q.sq.head
	}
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

func (c *completer) succeed(w *Send) {
	if w.Op.Sends() {
		c.q.count(stats.Sends)
	}
	if !w.Signaled {
		c.finish(w, nil)
		return
	}
	done := cq.Completion{Op: w.Op}
	if w.Op.Fetches() {
		done.Length = w.Length
	}
	c.complete(&done)
}

// complete finishes the front request with done.
func (c *completer) complete(done *cq.Completion) {
	q, sq := c.q, &c.q.sq
	done.ID = sq.front().ID
	c.finish(sq.front(), done)
	done.Source, done.Frees, sq.skipped = &sq.source, sq.skipped, 0
	q.checkOverrun(q.push(sq.sink, done))
}

// finish takes w off the queue, and lets go of the program's memory, which the slot would
// keep from the garbage collector. A poster may reuse w as soon as done is polled.
func (c *completer) finish(w *Send, done *cq.Completion) {
	q := c.q
	if w.HoldsMemory || q.req.resolved {
		q.leaveView(w)
		w.SGL.Forget()
		w.Region = nil
	}
	if q.observer != nil {
		q.observeFinished(cq.SendQueue, done)
	}
	q.sq.skip()
}

// observeFinished gives the observer a copy, so that no caller's completion escapes.
func (q *QP) observeFinished(queue cq.Queue, done *cq.Completion) {
	var seen *cq.Completion
	if done != nil {
		seen = &q.dev.completion
		*seen = *done
	}
	q.observer.Finished(queue, seen)
	q.dev.completion = cq.Completion{}
}

// flush completes all that is posted.
func (c *completer) flush(cause error) {
	sq, r := &c.q.sq, &c.q.req
	for sq.pending() {
		c.complete(&cq.Completion{Status: cq.Flushed, Cause: cause})
	}
	c.acked, r.badEntry = r.next, false
	r.cur, r.fresh, r.tail, r.posted = sq.head, sq.head, sq.head, sq.head
}

// onNAK takes a NAK of the oldest packet not acknowledged.
func (c *completer) onNAK(now link.Instant, s wire.Syndrome) {
	switch q, w := c.q, c.q.sq.front(); {
	case s == wire.NAKSequence:
		q.count(stats.ReceivedSequenceNAKs)
		c.onLoss(now)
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
		c.onRNR(now, s)
	}
}

// failRemotely fails the front request for what the peer did.
func (c *completer) failRemotely(status cq.Status, format string, args ...any) {
	c.q.failRequest(status, c.q.withPeersCause(fmt.Errorf("%s %s", c.q.peerName(), fmt.Sprintf(format, args...))))
}
