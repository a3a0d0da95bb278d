package qp

import (
	"errors"
	"fmt"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A responder serves the requests of a QP's peer.
type responder struct {
	q           *QP
	established bool // a request has arrived

	inbound
	msn uint32
	// silent is set by a NAK of expect. What follows that packet is dropped
	// without a word until it arrives.
	silent  bool
	dropped wire.PSN // the furthest packet beyond the gap
	// written is the newest SEND or WRITE packet done. ACKs name it and never
	// a READ or atomic, which only its answer may complete.
	written wire.PSN

	taken    Recv // from the SRQ
	hasTaken bool

	ack     acknowledgement
	ackAt   link.Instant // when to acknowledge a message that did not ask for it
	replies replies
	held    bool // by the observer: nothing is answered
	// The MSN of the last ACK or answer sent, and that which the newest withheld
	// completion waits for.
	reportedMSN, awaitedMSN uint32

	// ownNAK is one that a QP which is connected to itself has sent itself.
	ownNAK *nak
}

func (r *responder) start(psn wire.PSN) { r.expect, r.written = psn, psn.Add(-1) }

// A nak is why a responder does not execute a packet.
type nak struct {
	syndrome wire.Syndrome
	cause    error
	status   cq.Status // for the receive that the packet uses; Success for none
	forced   bool      // by the observer
}

// notReady is the one nak that leaves the QP unharmed.
var notReady = &nak{cause: errors.New("no receive is posted")}

func invalid(format string, args ...any) *nak {
	return &nak{syndrome: wire.NAKInvalidRequest, cause: fmt.Errorf(format, args...)}
}

// answered is the requests that get an answer of their own, and no ACK.
const answered = wire.KindRead | wire.KindAtomic | wire.KindFlush

// onRequest takes a request packet. The checks run in this order: PSN, opcode
// sequence, the QP's permission, resources, length, key.
func (r *responder) onRequest(p *link.Packet) {
	q := r.q
	if p.Op == wire.WriteMiddle && r.continueWrite(p) {
		return
	}
	if !r.established {
		r.established = true
		if q.State() == RTR {
			q.raise(CommEstablished, nil)
		}
	}
	if q.req.held && p.PSN == r.expect && q.conn != nil { // no packet of an earlier connection
		q.conn.FirstRequest()
	}
	if q.typ == UC {
		r.onUnreliable(p)
		return
	}
	if ahead := p.PSN.Since(r.expect); ahead != 0 {
		r.onOutOfOrder(p, ahead)
		return
	}
	gapUnreported := r.ack.due && r.ack.syndrome == wire.NAKSequence
	r.silent = false
	switch n := r.execute(p); {
	case n == notReady:
		q.count(stats.SentRNR)
		r.scheduleNAK(wire.RNR(q.attr.MinRNRTimer), r.expect)
	case n != nil:
		r.reject(p.Op, p.PSN, n)
	case gapUnreported && r.dropped.Since(r.expect) >= 0: // p was late, and what overtook it is lost
		r.scheduleNAK(wire.NAKSequence, r.expect)
	case p.Op.Kind()&answered != 0:
	case p.AckReq, r.ack.due: // a NAK not sent yet is out of date
		r.acknowledge()
	case p.Op.Last() && r.ackAt == link.Never:
		r.ackAt = q.dev.now().Add(ackDelay)
		q.armTimer()
	}
}

func (r *responder) onOutOfOrder(p *link.Packet, ahead int) {
	if ahead > 0 {
		r.q.count(stats.OutOfSequenceRequests)
		if !r.silent || p.PSN.Since(r.dropped) > 0 {
			r.dropped = p.PSN
		}
		if !r.silent {
			r.scheduleNAK(wire.NAKSequence, r.expect)
		}
		return
	}
	r.q.count(stats.DuplicateRequests)
	if p.Op.Kind()&answered != 0 {
		r.replay(p)
	} else if !r.ack.due { // whatever is due says at least as much
		r.acknowledge()
	}
}

// reject sends the NAK for a packet, and fails the QP. If the memory has ended with its process, the
// peer has done nothing wrong and gets no NAK: it runs out of retries, as when the QP has ended too.
func (r *responder) reject(op wire.Opcode, psn wire.PSN, n *nak) {
	q := r.q
	if n.status == cq.Success && r.kind == wire.KindSend && n.syndrome == wire.NAKInvalidRequest {
		n.status = cq.RemoteInvalidRequest
	}
	toItself := q.attr.DestQPN == q.num && q.dev.link.Has(q.attr.Dest)
	if toItself || !errors.Is(n.cause, errs.OwnerGone) {
		r.scheduleNAK(n.syndrome, psn)
	}
	n.cause = fmt.Errorf("refused %v (PSN %v) from %v: %w", op, psn, q.attr.Dest, n.cause)
	if toItself {
		r.ownNAK = n // failing now would flush the request; the NAK fails it, and the QP with it
	} else {
		q.failResponder(n)
	}
}

// report tells the program of n by the receive that the packet used, or else by an event.
func (r *responder) report(n *nak) {
	switch q := r.q; {
	case n.status != cq.Success && r.receive() != nil:
		r.failReceive(n.status, n.cause)
	case n.syndrome == wire.NAKAccess:
		q.raise(QPAccessError, n.cause)
	case n.syndrome == wire.NAKInvalidRequest:
		q.raise(QPRequestError, n.cause)
	default:
		q.raise(QPFatal, n.cause)
	}
}

// onUnreliable takes a UC packet. Whatever is wrong with one costs its message,
// whose receive then serves the next; only a bad receive fails the QP.
func (r *responder) onUnreliable(p *link.Packet) {
	q := r.q
	if p.Op.First() || p.PSN != r.expect {
		r.kind, r.done = 0, 0
	}
	if !p.Op.First() && r.kind == 0 {
		q.count(stats.DropSequence)
		return
	}
	n := r.execute(p)
	if n == nil {
		return
	}
	r.kind, r.done = 0, 0
	switch {
	case n == notReady:
		q.count(stats.DropNoReceive)
	case n.status == cq.LocalLength, n.syndrome == wire.NAKOperational, n.forced:
		n.cause = fmt.Errorf("could not take %v (PSN %v) from %v: %w", p.Op, p.PSN, q.attr.Dest, n.cause)
		q.failResponder(n)
	default:
		q.count(stats.DropRefused)
	}
}
