package observe

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/observe/jitter"
	"github.com/goroce/goroce/internal/trace"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// A QP observes one QP.
type QP struct {
	dev      *Device
	cfg      qp.Config  // as the program gave it
	srq      *Receives  // or nil
	jitter   *jitter.QP // or nil
	q        qp.Locked
	sends    *audit.Queue
	receives *Receives // the QP's own
	faults
}

// ObserveQP changes cfg so that its QP is observed, if that is wanted. srq is the observer of its SRQ, or nil.
func (d *Device) ObserveQP(cfg *qp.Config, srq *Receives) {
	if !d.wanted() {
		return
	}
	o := &QP{dev: d, cfg: *cfg, srq: srq}
	if d.jitter != nil {
		o.jitter = d.jitter.NewQP(cfg)
	}
	cfg.Observe = o.start
}

func (o *QP) start(q qp.Locked) qp.Observer {
	send, _ := q.QP().Sources()
	o.q, o.sends, o.receives = q, o.dev.Audit.NewQueue(o, send.Freed), o.dev.newReceives(o, o.label, q.QP().RecvQueue())
	if o.cfg.Type == qp.UD {
		o.receives.header = qp.GRHSize
	}
	o.addUser(1)
	return o
}

// Of returns the observer of a QP whose device is audited.
func Of(q *qp.QP) *QP { return q.Locked().Observer().(*QP) }

func (o *QP) String() string   { return fmt.Sprint("QP ", o.q.QP().Num()) }
func (o *QP) label() slog.Attr { return hex("qpn", uint64(o.q.QP().Num())) }

func (o *QP) addUser(n int) {
	if o.sends.AddUsers(n); o.srq != nil {
		o.srq.mirror.AddUsers(n)
	} else {
		o.receives.mirror.AddUsers(n)
	}
}

func (o *QP) tracing(level slog.Level) bool { return o.dev.Tracer.On(level) }

func (o *QP) trace(level slog.Level, name string, attrs ...slog.Attr) {
	o.dev.Tracer.Emit(level, name, append([]slog.Attr{o.label()}, attrs...)...)
}

// Posted implements [qp.Observer].
func (o *QP) Posted(posted qp.Request) {
	w := posted.Send
	if w == nil {
		o.receives.Posted(posted)
	}
	if w == nil || !o.dev.wantsPosts() {
		return
	}
	record := audit.Request{Op: w.Op, ID: w.ID, Unsignaled: !w.Signaled, To: o.q.Attr().Dest}
	if o.cfg.Type == qp.UD {
		record.To = w.To.Path.Dst
	}
	record.Keys, record.Reads = describe(w.SGL, func(s *mr.SGE) (*mr.Region, error) {
		region, err := o.q.QP().View().Check(s.Key, w.LocalAccess(), s.Addr, s.Length)
		o.traceKeyCheck("lkey", s.Key, s.Addr, s.Length, err)
		return region, err
	})
	if w.Op.Fetches() {
		record.Reads = nil
	}
	if w.Region != nil {
		record.Keys = append(record.Keys, uint32(w.Region.Backing()))
	}
	if o.sends.Post(record); o.tracing(trace.Data) {
		attrs := []slog.Attr{slog.Uint64("wr_id", w.ID), slog.String("op", w.Op.String()), slog.Uint64("length", uint64(w.Length)), slog.Bool("signaled", w.Signaled)}
		if !w.Op.Sends() && !w.Op.Local() {
			attrs = append(attrs, hex("rkey", uint64(w.RKey)), hex("remote_addr", w.RemoteAddr))
		}
		o.trace(trace.Data, "post_send", attrs...)
	}
}

// PostFailed implements [qp.Observer].
func (o *QP) PostFailed(queue cq.Queue, index int, err error) {
	if queue == cq.SendQueue && errors.Is(err, errs.QueueFull) {
		o.sends.Full(o.cfg.SendWR)
	}
	o.receives.PostFailed(queue, index, err) // the event is the same for both queues
}

// Finished implements [qp.Observer].
func (o *QP) Finished(queue cq.Queue, c *cq.Completion) {
	if queue == cq.SendQueue {
		o.sends.Finish()
	} else if o.srq == nil {
		o.receives.Finished(queue, c)
	}
	if c == nil {
		return
	}
	if level := levelFor(c.Status != cq.Success && c.Status != cq.Flushed); o.tracing(level) {
		o.trace(level, "completion", withError(c.Cause, slog.String("queue", queue.String()), slog.Uint64("wr_id", c.ID), slog.String("status", c.Status.Error()))...)
	}
}

func levelFor(failure bool) slog.Level {
	if failure {
		return trace.Control
	}
	return trace.Data
}

// Sent implements [qp.Observer].
func (o *QP) Sent(index int) { o.sends.Sent(index) }

// Accessing implements [qp.Observer].
func (o *QP) Accessing(a qp.Access) {
	if a.User == nil {
		o.traceKeyCheck("rkey", a.Key, a.Addr, a.Length, a.Err)
	}
	switch record := o.dev.Audit; {
	case record == nil:
	case a.User != nil:
		for b := range a.User.Pieces(a.List, a.Offset, int(a.Length)) {
			record.Stores(b)
		}
	case a.Err == nil && a.Need&(mr.RemoteWrite|mr.RemoteAtomic) != 0:
		for _, b := range appendPieces(nil, a.Region, a.Addr, int(min(a.Length, wire.MaxPayload))) {
			record.Stores(b)
		}
	}
}

func (o *QP) traceKeyCheck(role string, key mr.Key, addr uint64, length uint32, err error) {
	if level := levelFor(err != nil); o.tracing(level) {
		o.trace(level, "key_check", withError(err, hex(role, uint64(key)), hex("addr", addr), slog.Uint64("length", uint64(length)))...)
	}
}

// KeyChanged implements [qp.Observer].
func (o *QP) KeyChanged(op cq.Op, id uint64, key mr.Key, err error) {
	if err == nil && (op == cq.OpLocalInv || op == cq.OpSendInv) {
		o.dev.Audit.Invalidated(uint32(key))
	}
	if o.tracing(trace.Data) {
		o.trace(trace.Data, "key_change", withError(err, slog.Uint64("wr_id", id), slog.String("op", op.String()), hex("key", uint64(key)))...)
	}
}

// Retrying implements [qp.Observer].
func (o *QP) Retrying(reason string, id uint64, psn wire.PSN, retriesLeft int) {
	if o.tracing(trace.Control) {
		o.trace(trace.Control, "retry", slog.String("reason", reason), slog.Uint64("wr_id", id),
			hex("psn", uint64(psn.Uint32())), slog.Int("retries_left", retriesLeft))
	}
}

// Answering implements [qp.Observer].
func (o *QP) Answering() (hold bool) { return o.jitter != nil && o.jitter.HoldReplies(o.q) }

// Publishing implements [qp.Observer].
func (o *QP) Publishing() {
	if o.jitter != nil {
		o.jitter.ShowAll()
	}
}

// Modifying implements [qp.Observer].
func (o *QP) Modifying() error { return o.dev.Audit.Call(audit.Modify) }

// Modified implements [qp.Observer].
func (o *QP) Modified(from qp.State, cause error) {
	to, qpn := o.q.QP().State(), o.q.QP().Num()
	closed := to == qp.Reset && cause != nil
	if from != to && o.tracing(trace.Control) {
		o.trace(trace.Control, "qp_state", withError(cause, slog.String("from", from.String()), slog.String("to", to.String()))...)
	}
	o.sends.SetFlushing(to >= qp.SQE)
	o.receives.mirror.SetFlushing(to == qp.Error)
	if to == qp.Reset {
		o.sends.Reset()
		o.receives.mirror.Reset()
		o.faults = faults{}
	}
	if o.jitter != nil && (to == qp.Reset || to >= qp.SQE) {
		o.jitter.ForgetFetches()
	}
	if closed {
		o.addUser(-1)
	}
	switch a := o.q.Attr(); {
	case to == qp.Reset, to == qp.Error:
		o.dev.Audit.Disconnected(qpn)
	case to >= qp.RTR && o.cfg.Type != qp.UD:
		o.dev.Audit.Connected(qpn, audit.Terms{
			Peer: audit.End{Addr: a.Dest, QPN: a.DestQPN}, Reliable: o.cfg.Type == qp.RC, MTU: int(a.PathMTU),
			RecvPSN: uint32(a.RecvPSN & 0xffffff), TakesReads: a.MaxDestReadAtomic,
			Sends: to > qp.RTR, SendPSN: uint32(a.SendPSN & 0xffffff), AsksReads: a.MaxReadAtomic,
		})
	}
}
