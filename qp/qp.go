package qp

import (
	"fmt"
	"sync/atomic"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/bell"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/timers"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

const (
	minQPN = 2        // 0 and 1 are for management
	maxQPN = 0xfffffe // the next is for multicast
)

// A QP is a queue pair. Its exported methods are safe for concurrent use.
type QP struct {
	// Fixed at creation.
	e       *engine
	num     uint32
	service wire.Service
	pd      mr.PD

	firstPSN atomic.Uint32
	state    atomic.Uint32         // an abi.State
	failure  atomic.Pointer[error] // why the QP is in ERR
	button   bell.Button[*QP]

	// These change only with the link's lock and both posting locks held.
	attr   abi.Attr // without its State
	closed bool

	sq workQueue[abi.Send]
	rq workQueue[abi.Recv]

	peer    *peer // from RTR on
	req     requester
	resp    responder
	timer   timers.Timer[*QP]
	overrun error // a CQ has refused a completion

	// Whether the QP is on each of the engine's lists. A visit may find that
	// the work has gone.
	inReplying, inAcking bool
	waitingAt            *line
}

// NewQP returns a QP in RESET. The caller has checked caps against the limits.
// context comes back with each completion.
func (d *Device) NewQP(service wire.Service, pd mr.PD, caps abi.Caps, sendCQ, recvCQ *cq.Queue, context any) (*QP, error) {
	e := &d.engine
	q := &QP{e: e, service: service, pd: pd}
	q.button.Owner, q.timer.Owner = q, q
	q.sq.entries, q.sq.cq = newSendEntries(caps), sendCQ
	q.rq.entries, q.rq.cq = newRecvEntries(caps.RecvWR, caps.RecvSGE), recvCQ
	q.sq.source.Context, q.rq.source.Context, q.rq.source.Receive = context, context, true

	e.link.Lock()
	defer e.link.Unlock()
	if len(e.qps) == abi.MaxQP {
		return nil, errs.Exhausted.Errorf("the device has MaxQP (%d) QPs already", abi.MaxQP)
	}
	q.num = e.freeQPN()
	q.drawPSN()
	q.sq.source.QPN, q.rq.source.QPN = q.num, q.num
	e.qpsMu.Lock()
	e.qps[q.num] = q
	e.qpsMu.Unlock()
	return q, nil
}

// freeQPN goes round the whole space, so that late packets for a closed QP do
// not reach a new one.
func (e *engine) freeQPN() uint32 {
	for {
		if e.lastQPN++; e.lastQPN < minQPN || e.lastQPN > maxQPN {
			e.lastQPN = minQPN
		}
		if e.qps[e.lastQPN] == nil {
			return e.lastQPN
		}
	}
}

// Num returns the QP's number.
func (q *QP) Num() uint32 { return q.num }

// FirstPSN returns a random PSN for the QP to start from.
func (q *QP) FirstPSN() uint32 { return q.firstPSN.Load() }

func (q *QP) drawPSN() { q.firstPSN.Store(q.e.rand.Uint32N(1 << 24)) }

// State returns the QP's state.
func (q *QP) State() abi.State { return abi.State(q.state.Load()) }

// Close discards the QP's work and its unpolled completions.
func (q *QP) Close() {
	q.lockAll()
	defer q.unlockAll()
	if q.closed {
		return
	}
	q.reset()
	q.closed = true
	e := q.e
	e.recent = nil
	e.qpsMu.Lock()
	delete(e.qps, q.num)
	e.qpsMu.Unlock()
}

// lockAll stops the engine and the posters. It first sends the ACKs that are
// due, so that closing a QP on receiving its last message does not fail the
// peer's send.
func (q *QP) lockAll() {
	q.e.link.Lock()
	q.volunteer()
	q.e.link.Flush()
	q.sq.mu.Lock()
	q.rq.mu.Lock()
}

// unlockAll rings the doorbell, since the change may have let this QP or
// others in its window run.
func (q *QP) unlockAll() {
	q.rq.mu.Unlock()
	q.sq.mu.Unlock()
	q.e.link.Unlock()
	q.ring()
}

func (q *QP) errClosed() error { return errs.Closed.Errorf("QP %#x is closed", q.num) }

// reset makes the QP as new.
func (q *QP) reset() {
	if q.peer != nil {
		// A peer that is still on the old connection would take the same
		// PSNs for duplicates, and acknowledge them without executing them.
		q.drawPSN()
	}
	q.stopRequester()
	q.leavePeer()
	q.sq.reset()
	q.rq.reset()
	q.attr, q.req, q.resp, q.overrun = abi.Attr{}, requester{}, responder{}, nil
	q.failure.Store(nil)
	q.state.Store(uint32(abi.Reset))
}

// fail moves the QP to ERR and flushes it.
func (q *QP) fail(cause error) {
	q.enterError(cause)
	q.flush()
}

// enterError comes before the failing completion, so that whoever polls that
// finds the QP in ERR. The responder still sends what it owes for the requests
// that came before.
func (q *QP) enterError(cause error) {
	if q.State() == abi.Error {
		return
	}
	cause = fmt.Errorf("QP %#x is in ERR: %w", q.num, cause)
	q.failure.Store(&cause)
	q.state.Store(uint32(abi.Error))
	q.stopRequester()
	q.volunteer()
}

// flush completes everything posted. A post that this misses sees ERR and
// rings the doorbell.
func (q *QP) flush() {
	flushed := abi.Completion{Status: abi.Flushed, Cause: *q.failure.Load()}
	for q.sq.pending() {
		flushed.ID = q.sq.front().ID
		q.report(q.sq.complete(&flushed))
	}
	for q.rq.pending() {
		flushed.ID = q.rq.front().ID
		q.report(q.rq.complete(&flushed))
	}
}

// report takes the result of adding a completion. A QP whose CQ has overrun
// fails on the next turn, when no caller is in the middle of its queues.
func (q *QP) report(err error) {
	if err != nil && q.overrun == nil {
		q.overrun = err
		q.e.doorbells.Ring(&q.button)
	}
}

func (q *QP) onDoorbell() {
	switch {
	case q.State() == abi.Error:
		q.flush()
	case q.overrun != nil:
		q.fail(q.overrun)
	default:
		q.req.tail = q.sq.tail()
		q.schedule()
	}
}

// packet adds a packet for the peer to out.
func (q *QP) packet(out *link.Batch, op wire.Opcode, psn wire.PSN) *wire.Packet {
	p := &out.Add(q.attr.Dest).Packet
	p.Op, p.PKey, p.DestQP, p.PSN = op, wire.DefaultPKey, q.attr.DestQPN, psn
	return p
}

// packets returns the number of packets, and so of PSNs, that n bytes take.
func (q *QP) packets(n uint32) uint32 {
	mtu := uint32(q.attr.PathMTU)
	if n <= mtu {
		return 1
	}
	return (n-1)/mtu + 1
}
