package observe

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/observe/jitter"
	"github.com/goroce/goroce/internal/observe/trace"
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
	sends    mirror
	receives Receives // the QP's own
	faults
}

// ObserveQP changes cfg so that its QP is observed, if that is wanted. srq is the observer of its SRQ, or nil.
func (d *Device) ObserveQP(cfg *qp.Config, srq *Receives) {
	if d.Tracer == nil && d.Auditor == nil && d.jitter == nil {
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
	o.q, o.sends = q, mirror{d: o.dev, owner: o, freed: send.Freed}
	o.receives.start(o.dev, o, o.label, q.QP().RecvQueue())
	if o.cfg.Type == qp.UD {
		o.receives.header = qp.GRHSize
	}
	o.dev.audit(func() { o.addUser(1) })
	return o
}

// Of returns the observer of a QP whose device is audited.
func Of(q *qp.QP) *QP { return q.Locked().Observer().(*QP) }

func (o *QP) String() string   { return fmt.Sprint("QP ", o.q.QP().Num()) }
func (o *QP) label() slog.Attr { return hex("qpn", uint64(o.q.QP().Num())) }

func (o *QP) addUser(n int) {
	o.sends.users += n
	cmp.Or(o.srq, &o.receives).mirror.users += n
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
	check := func(s *mr.SGE) (*mr.Region, error) {
		return o.q.QP().View().Check(s.Key, w.LocalAccess(), s.Addr, s.Length)
	}
	for i := 0; i < len(w.SGL) && o.dev.Tracer != nil; i++ {
		if s := &w.SGL[i]; s.Data == nil {
			_, err := check(s)
			o.traceKeyCheck("lkey", s.Key, s.Addr, s.Length, err)
		}
	}
	o.dev.audit(func() {
		record := o.sends.newRequest()
		record.op, record.id, record.unsignaled, record.to = w.Op, w.ID, !w.Signaled, o.q.Attr().Dest
		if o.cfg.Type == qp.UD {
			record.to = w.To.Path.Dst
		}
		record.keys, record.reads = describe(record.keys, w.SGL, check)
		if w.Op.Fetches() {
			record.reads = nil
		}
		if w.Region != nil {
			record.keys = append(record.keys, w.Region.Backing())
		}
		o.sends.post(record)
		if o.dev.OtherProcess {
			o.sends.checkFull(o.cfg.SendWR)
		}
	})
	if o.tracing(trace.Data) {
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
		o.dev.audit(func() { o.sends.checkFull(o.cfg.SendWR) })
	}
	o.receives.PostFailed(queue, index, err) // the event is the same for both queues
}

// Finished implements [qp.Observer].
func (o *QP) Finished(queue cq.Queue, c *cq.Completion) {
	if queue == cq.SendQueue {
		o.dev.audit(o.sends.finish)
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

// Sent implements [qp.Observer]. A program may now learn from its peer that the request has arrived.
func (o *QP) Sent(index int) {
	if !o.dev.OtherProcess {
		o.dev.audit(func() { o.dev.done(o.sends.requests.At(index)) })
	}
}

// Moved implements [qp.Observer].
func (o *QP) Moved() {
	o.dev.audit(func() { o.dev.verifyIf(func(r *request) bool { return r.queue == &o.sends }) })
}

// Accessing implements [qp.Observer].
func (o *QP) Accessing(a qp.Access) {
	if a.User == nil {
		o.traceKeyCheck("rkey", a.Key, a.Addr, a.Length, a.Err)
	}
	if o.dev.OtherProcess {
		return
	}
	o.dev.audit(func() {
		switch {
		case a.User != nil:
			for b := range a.User.Pieces(a.List, a.Offset, int(a.Length)) {
				o.dev.stores(b)
			}
		case a.Err == nil && a.Need&(mr.RemoteWrite|mr.RemoteAtomic) != 0:
			for _, b := range appendPieces(nil, a.Region, a.Addr, int(min(a.Length, wire.MaxPayload))) {
				o.dev.stores(b)
			}
		}
	})
}

func (o *QP) traceKeyCheck(role string, key mr.Key, addr uint64, length uint32, err error) {
	if level := levelFor(err != nil); o.tracing(level) {
		o.trace(level, "key_check", withError(err, hex(role, uint64(key)), hex("addr", addr), slog.Uint64("length", uint64(length)))...)
	}
}

// KeyChanged implements [qp.Observer].
func (o *QP) KeyChanged(op cq.Op, id uint64, key mr.Key, err error) {
	if err == nil && (op == cq.OpLocalInv || op == cq.OpSendInv) {
		o.dev.audit(func() { o.dev.invalidated(key) })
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
func (o *QP) Modifying() error { return o.dev.Call(Modify) }

// Modified implements [qp.Observer].
func (o *QP) Modified(from qp.State, cause error) {
	to := o.q.QP().State()
	if from != to && o.tracing(trace.Control) {
		o.trace(trace.Control, "qp_state", withError(cause, slog.String("from", from.String()), slog.String("to", to.String()))...)
	}
	if to == qp.Reset {
		o.faults = faults{}
	}
	if o.jitter != nil && (to == qp.Reset || to >= qp.SQE) {
		o.jitter.ForgetFetches()
	}
	o.dev.audit(func() { o.recordState(to, to == qp.Reset && cause != nil) })
}

func (o *QP) recordState(to qp.State, closed bool) {
	o.sends.setFlushing(to >= qp.SQE)
	o.receives.mirror.setFlushing(to == qp.Error)
	if to == qp.Reset {
		o.sends.reset()
		o.receives.mirror.reset()
	}
	if closed {
		o.addUser(-1)
	}
	switch {
	case to == qp.Reset, to == qp.Error:
		o.disconnected()
	case to >= qp.RTR && o.cfg.Type != qp.UD && o.dev.checks&Disagreements != 0:
		o.connected()
	}
}
