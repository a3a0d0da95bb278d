package qp

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/trace"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

// A watch is what a QP has if its device is traced or audited. Otherwise all that
// is in this file costs the protocol a nil check here and there.
type watch struct {
	sq, rq *audit.Queue
	tampering
}

// A qpName is how the auditor's reports call a QP.
type qpName uint32

func (n qpName) String() string { return fmt.Sprintf("QP %#x", uint32(n)) }

func (q *QP) startWatch() {
	e := q.e
	if e.tracer == nil && e.audit == nil {
		return
	}
	q.watch = &watch{sq: e.audit.NewQueue(qpName(q.num), &q.sq.freed), rq: e.audit.NewQueue(qpName(q.num), &q.rq.freed)}
	q.watch.sq.AddUsers(1)
	q.receiveMirror().AddUsers(1)
}

// receiveMirror returns that of the queue that the QP's receives come from.
func (q *QP) receiveMirror() *audit.Queue {
	if q.srq != nil {
		return q.srq.mirror
	}
	return q.watch.rq
}

// watchesPosts reports whether anyone wants to know of each post.
func (e *engine) watchesPosts() bool { return e.audit != nil || e.tracer.On(trace.Data) }

func (q *QP) tracing(level slog.Level) bool { return q.e.tracer.On(level) }

func (q *QP) trace(level slog.Level, name string, attrs ...slog.Attr) {
	q.e.tracer.Emit(level, name, append([]slog.Attr{hex("qpn", uint64(q.num))}, attrs...)...)
}

func hex(key string, v uint64) slog.Attr { return slog.String(key, fmt.Sprintf("%#x", v)) }

// withError adds err to attrs unless it is nil.
func withError(err error, attrs ...slog.Attr) []slog.Attr {
	if err == nil {
		return attrs
	}
	return append(attrs, slog.String("error", err.Error()))
}

// A resolver returns the region of an SGE.
type resolver func(s *abi.SGE) (*mr.Region, error)

// describe returns the keys of sgl, and its memory as far as that is valid.
func describe(sgl []abi.SGE, resolve resolver) (keys []uint32, memory [][]byte) {
	for i := range sgl {
		if s := &sgl[i]; s.Data != nil {
			memory = append(memory, s.Data)
		} else if region, err := resolve(s); err == nil {
			keys, memory = append(keys, uint32(s.Key)), appendPieces(memory, region, s.Addr, s.Length)
		}
	}
	return keys, memory
}

func appendPieces(memory [][]byte, region *mr.Region, addr uint64, n uint32) [][]byte {
	for n > 0 {
		b := region.Bytes(addr, n)
		memory, addr, n = append(memory, b), addr+uint64(len(b)), n-uint32(len(b))
	}
	return memory
}

// watchSend follows the writing of an entry. The posting lock is held.
func (q *QP) watchSend(w *abi.Send) {
	w.Pins = true // so that settle tells us of its end
	var need mr.Access
	if w.Op.Fetches() {
		need = mr.LocalWrite
	}
	r := audit.Request{Op: w.Op, ID: w.ID, Unsignaled: !w.Signaled, To: q.attr.Dest}
	if q.service == wire.UD {
		r.To = w.To.Addr
	}
	r.Keys, r.Reads = describe(w.SGL, func(s *abi.SGE) (*mr.Region, error) {
		region, err := q.view.Check(s.Key, need, s.Addr, s.Length)
		q.traceKeyCheck("lkey", s.Key, s.Addr, s.Length, err)
		return region, err
	})
	if w.Op.Fetches() {
		r.Reads = nil
	}
	if w.Region != nil {
		r.Keys = append(r.Keys, uint32(w.Region.Backing()))
	}
	q.watch.sq.Post(r)
	if q.tracing(trace.Data) {
		attrs := []slog.Attr{slog.Uint64("wr_id", w.ID), slog.String("op", w.Op.String()), slog.Uint64("length", uint64(w.Length)), slog.Bool("signaled", w.Signaled)}
		if w.Op >= abi.OpWrite && !w.Op.Local() {
			attrs = append(attrs, hex("rkey", uint64(w.RKey)), hex("remote_addr", w.RemoteAddr))
		}
		q.trace(trace.Data, "post_send", attrs...)
	}
}

// postWatched posts to the receive queue of a QP or an SRQ, which owner names.
// Receives may share their first header bytes.
func (e *engine) postWatched(
	queue *workQueue[abi.Recv], mirror *audit.Queue, owner slog.Attr, pd mr.PD, header, n int, write func(int, *abi.Recv) error,
) (posted int, err error) {
	return queue.post(n, errs.RecvQueueFull, func(i int, w *abi.Recv) error {
		if err := write(i, w); err != nil {
			return err
		}
		r := audit.Request{Op: abi.OpRecv, ID: w.ID}
		r.Keys, r.Takes = describe(w.SGL, func(s *abi.SGE) (*mr.Region, error) {
			return e.keys.Check(s.Key, pd, mr.LocalWrite, s.Addr, s.Length)
		})
		if len(r.Takes) > 1 && len(r.Takes[0]) <= header {
			r.Takes = r.Takes[1:]
		}
		mirror.Post(r)
		if e.tracer.On(trace.Data) {
			e.tracer.Emit(trace.Data, "post_recv", owner, slog.Uint64("wr_id", w.ID), slog.Uint64("length", capacity(w.SGL)))
		}
		return nil
	})
}

// headerArea returns the bytes at the start of a receive that few programs read.
func (q *QP) headerArea() int {
	if q.service == wire.UD {
		return abi.GRHSize
	}
	return 0
}

func (q *QP) watchRefusedPost(queue string, index int, err error) {
	if errors.Is(err, errs.SendQueueFull) {
		q.watch.sq.Full(len(q.sq.entries))
	}
	if q.tracing(trace.Control) && !errors.Is(err, errs.QueueFull) {
		q.trace(trace.Control, "post_refused", withError(err, slog.String("queue", queue), slog.Int("index", index))...)
	}
}

func (q *QP) traceKeyCheck(role string, key mr.Key, addr uint64, length uint32, err error) {
	level := trace.Data
	if err != nil {
		level = trace.Control
	}
	if q.tracing(level) {
		q.trace(level, "key_check", withError(err, hex(role, uint64(key)), hex("addr", addr), slog.Uint64("length", uint64(length)))...)
	}
}

// watchRemote follows the check of a range that a peer names.
func (q *QP) watchRemote(region *mr.Region, key mr.Key, need mr.Access, addr uint64, length uint32, err error) {
	q.traceKeyCheck("rkey", key, addr, length, err)
	if err == nil && q.e.audit != nil && need&(mr.RemoteWrite|mr.RemoteAtomic) != 0 {
		q.watchAnswer()
		for _, b := range appendPieces(nil, region, addr, min(length, wire.MaxPayload)) {
			q.e.audit.Stores(b)
		}
	}
}

// watchKeyChange follows an attempt to make key valid or invalid.
func (q *QP) watchKeyChange(op abi.Op, id uint64, key mr.Key, err error) {
	if err == nil && (op == abi.OpLocalInv || op == abi.OpSendInv) {
		q.e.audit.Invalidated(uint32(key))
	}
	if q.tracing(trace.Data) {
		q.trace(trace.Data, "key_change", withError(err, slog.Uint64("wr_id", id), slog.String("op", op.String()), hex("key", uint64(key)))...)
	}
}

func (q *QP) traceCompletion(queue string, c *abi.Completion) {
	level := trace.Data
	if c.Status != abi.Success && c.Status != abi.Flushed {
		level = trace.Control
	}
	if q.tracing(level) {
		q.trace(level, "completion", withError(c.Cause, slog.String("queue", queue), slog.Uint64("wr_id", c.ID), slog.String("status", c.Status.String()))...)
	}
}

// watchReceived comes before the completion of a receive.
func (q *QP) watchReceived(c *abi.Completion) {
	q.traceCompletion("receive", c)
	if q.srq == nil {
		q.watch.rq.Finish()
	}
	if c.Status == abi.Success {
		q.watchAnswer()
	}
}

func (q *QP) watchAnswer() { q.watch.sq.Answered(q.sq.between(q.sq.head, q.req.fresh)) }

// traceRetry comes before the requester goes back.
func (q *QP) traceRetry(reason string) {
	if r := &q.req; q.tracing(trace.Control) {
		q.trace(trace.Control, "retry", slog.String("reason", reason), slog.Uint64("wr_id", q.sq.front().ID),
			hex("psn", uint64(r.psn(r.acked).Uint32())), slog.Int("retries_left", int(r.retries)))
	}
}

// setState is the one place where the state changes.
func (q *QP) setState(to abi.State, cause error) {
	from := abi.State(q.state.Swap(uint32(to)))
	w := q.watch
	if w == nil {
		return
	}
	if from != to && q.tracing(trace.Control) {
		q.trace(trace.Control, "qp_state", withError(cause, slog.String("from", from.String()), slog.String("to", to.String()))...)
	}
	w.sq.SetFlushing(to >= abi.SQE)
	w.rq.SetFlushing(to == abi.Error)
	if to == abi.Reset {
		w.sq.Reset()
		w.rq.Reset()
		w.tampering = tampering{}
	}
	if to == abi.Reset || to == abi.Error {
		q.e.audit.Disconnected(q.num)
	}
}

// watchTerms follows a change of attributes.
func (q *QP) watchTerms() {
	if a, state := &q.attr, q.State(); q.e.audit != nil && q.peer != nil && state != abi.Error {
		q.e.audit.Connected(q.num, audit.Terms{
			Peer: audit.End{Addr: a.Dest, QPN: a.DestQPN}, Reliable: q.service == wire.RC, MTU: a.PathMTU,
			RecvPSN: a.RecvPSN, TakesReads: a.MaxDestReadAtomic, Sends: state > abi.RTR, SendPSN: a.SendPSN, AsksReads: a.MaxReadAtomic,
		})
	}
}
