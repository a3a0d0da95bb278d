package verbs

import (
	"cmp"
	"fmt"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// A QPN is the 24-bit number of a QP on its device.
type QPN uint32

// String returns n in hexadecimal.
func (n QPN) String() string { return fmt.Sprintf("%#x", uint32(n)) }

// A QPType is a transport service.
type QPType uint8

// RC is the reliable connection: requests run once each, in order.
const RC QPType = 2

// String returns the type's abbreviation.
func (t QPType) String() string {
	if t == RC {
		return "RC"
	}
	return fmt.Sprintf("QPType(%d)", uint8(t))
}

// QPConfig describes a QP. Type and both CQs must be given.
type QPConfig struct {
	Type           QPType
	SendCQ, RecvCQ *CQ // may be the same

	// The sizes of the queues. As on a card, a slot is free again once its
	// completion, or a later one of that queue, has been polled.
	MaxSendWR, MaxRecvWR int
	// The most SGEs in a request. Zero means 1.
	MaxSendSGE, MaxRecvSGE int
	// MaxInline is the most bytes in a request with [SendInline].
	MaxInline int
	// SignalAll adds [SendSignaled] to every request.
	SignalAll bool

	// MTU and ReadDepth go into the QP's [Endpoint], and so limit what
	// [QP.Connect] chooses on both sides. Zero means the port's ActiveMTU,
	// and 16 outstanding READs and atomics.
	MTU       MTU
	ReadDepth int

	// Context comes back in each of the QP's completions.
	Context any
}

// A QP is a queue pair: a send queue, a receive queue, and their connection.
type QP struct {
	object object
	pd     *PD
	cfg    QPConfig // with the defaults filled in
	inner  *qp.QP
}

// CreateQP returns a QP in the RESET state.
func (pd *PD) CreateQP(cfg QPConfig) (*QP, error) {
	const defaultReadDepth = 16
	d := pd.dev
	cfg.MaxSendSGE, cfg.MaxRecvSGE = cmp.Or(cfg.MaxSendSGE, 1), cmp.Or(cfg.MaxRecvSGE, 1)
	cfg.MTU, cfg.ReadDepth = cmp.Or(cfg.MTU, MTU(d.info.MTU)), cmp.Or(cfg.ReadDepth, defaultReadDepth)
	q := &QP{pd: pd, cfg: cfg}
	err := d.checkQPConfig(&cfg)
	if err == nil {
		caps := abi.Caps{SendWR: cfg.MaxSendWR, RecvWR: cfg.MaxRecvWR, SendSGE: cfg.MaxSendSGE, RecvSGE: cfg.MaxRecvSGE, Inline: cfg.MaxInline}
		q.inner, err = d.qps.NewQP(wire.RC, pd.id, caps, cfg.SendCQ.queue, cfg.RecvCQ.queue, cfg.Context)
	}
	if err == nil {
		err = d.objects.add(&q.object, q, &pd.object, &cfg.SendCQ.object, &cfg.RecvCQ.object)
	}
	if err != nil {
		return nil, failed("create QP", err)
	}
	return q, nil
}

func (d *Device) checkQPConfig(cfg *QPConfig) error {
	if cfg.Type != RC {
		return errs.Invalid.Errorf("Type is %d: set it to verbs.RC", uint8(cfg.Type))
	}
	return cmp.Or(
		d.checkCQ("SendCQ", cfg.SendCQ),
		d.checkCQ("RecvCQ", cfg.RecvCQ),
		inRange("MaxSendWR", cfg.MaxSendWR, 0, "MaxWR", abi.MaxWR),
		inRange("MaxRecvWR", cfg.MaxRecvWR, 0, "MaxWR", abi.MaxWR),
		inRange("MaxSendSGE", cfg.MaxSendSGE, 0, "MaxSGE", abi.MaxSGE),
		inRange("MaxRecvSGE", cfg.MaxRecvSGE, 0, "MaxSGE", abi.MaxSGE),
		inRange("MaxInline", cfg.MaxInline, 0, "MaxInline", abi.MaxInline),
		inRange("ReadDepth", cfg.ReadDepth, 0, "MaxReadDepth", abi.MaxReadDepth),
		abi.CheckMTU(int(cfg.MTU), d.info.MTU),
	)
}

func (d *Device) checkCQ(name string, c *CQ) error {
	switch {
	case c == nil:
		return errs.Invalid.Errorf("%s is nil", name)
	case c.dev != d:
		return errs.Invalid.Errorf("%s belongs to another device", name)
	}
	return nil
}

// String returns the name that errors give the QP.
func (q *QP) String() string { return fmt.Sprintf("QP %v", q.QPN()) }

// QPN returns the QP's number.
func (q *QP) QPN() QPN { return QPN(q.inner.Num()) }

// State returns the QP's state. A failed request changes it to [StateError].
func (q *QP) State() State { return State(q.inner.State()) }

// Close frees the QP. Its outstanding requests end without completions, and as
// on a card, those of its completions that have not been polled are removed.
// The peer is not told.
func (q *QP) Close() error { return q.pd.dev.objects.close(&q.object) }

func (q *QP) release() { q.inner.Close() }
