package verbstest

import (
	"cmp"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

// An End is a device with one of everything, all of which close with the test. It
// comes from [NewPair], [Net.NewEnd] or [End.Sibling]. Its methods use whatever its
// fields hold, so a test may put in a handle of its own, and must then close that.
type End struct {
	Net *Net
	Dev *verbs.Device
	PD  *verbs.PD
	CQ  *verbs.CQ // of both queues, and deep enough for them
	QP  *verbs.QP
	MR  *verbs.MR // all of Buf, with every right
	Buf []byte    // zero at first
}

// NewPair returns two ends on a new network, connected to each other; UD ends are
// ready instead. cfg may be nil.
func NewPair(t TB, cfg *Config) (a, b *End) {
	given(t).Helper()
	n := NewNet(t, cfg)
	a, b = n.NewEnd(), n.NewEnd()
	a.Connect(b)
	return a, b
}

// NewEnd returns an end on a new device. Its QP is in INIT, so it takes receives.
func (n *Net) NewEnd() *End {
	n.test().Helper()
	const all = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic |
		verbs.AccessFlushGlobal | verbs.AccessBind
	e := &End{Net: n, Dev: n.Open(), Buf: make([]byte, n.opts.BufSize)}
	var err error
	e.PD, err = e.Dev.AllocPD(nil)
	e.keep(e.PD, err)
	e.MR, err = e.PD.RegMR(e.Buf, all)
	e.keep(e.MR, err)
	return e.Sibling()
}

// keep takes the closing of a new object off the test's hands.
func (e *End) keep(object fmt.Stringer, err error) {
	e.Net.t.Helper()
	e.Net.must(err)
	e.Net.observer(e.Dev).Closed(object)
}

// Sibling returns an end with its own CQ and QP, on e's device and memory.
func (e *End) Sibling() *End {
	e.test().Helper()
	s, cfg, limits := *e, e.Net.opts.QP, e.Dev.Limits()
	slots, sges := min(32, limits.MaxWR), min(2, limits.MaxSGE)
	cfg.Type, cfg.MaxInline = cmp.Or(cfg.Type, verbs.RC), cmp.Or(cfg.MaxInline, min(64, limits.MaxInline))
	cfg.MaxSendWR, cfg.MaxRecvWR = cmp.Or(cfg.MaxSendWR, slots), cmp.Or(cfg.MaxRecvWR, slots)
	cfg.MaxSendSGE, cfg.MaxRecvSGE = cmp.Or(cfg.MaxSendSGE, sges), cmp.Or(cfg.MaxRecvSGE, sges)
	var err error
	s.CQ, err = e.Dev.CreateCQ(max(1, min(min(cfg.MaxSendWR, limits.MaxWR)+min(cfg.MaxRecvWR, limits.MaxWR), limits.MaxCQE)), nil)
	e.keep(s.CQ, err)
	cfg.SendCQ, cfg.RecvCQ = s.CQ, s.CQ
	s.QP, err = e.PD.CreateQP(cfg)
	e.keep(s.QP, err)
	e.Net.must(s.QP.Init())
	return &s
}

// Connect connects the QPs of e and peer to each other, or on UD makes both ready.
// They must be of one Net.
func (e *End) Connect(peer *End) {
	e.test().Helper()
	e.checkPeer(peer)
	for _, pair := range [][2]*verbs.QP{{e.QP, peer.QP}, {peer.QP, e.QP}} {
		if q := pair[0]; q.Config().Type != verbs.UD {
			e.Net.must(q.Connect(pair[1].Endpoint(), nil))
		} else if q.State() != verbs.StateRTS {
			e.Net.must(q.Ready())
		}
	}
}

// Reconnect resets the QPs of e and peer, which discards their work, and connects them.
func (e *End) Reconnect(peer *End) {
	e.test().Helper()
	e.checkPeer(peer)
	for _, q := range []*verbs.QP{e.QP, peer.QP} {
		e.Net.must(q.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState))
	}
	e.Connect(peer)
}

// SGL names n bytes of e's buffer from offset on. Bytes beyond its end are for the
// device to refuse.
func (e *End) SGL(offset, n int) []verbs.SGE {
	if t := e.test(); offset < 0 || n < 0 {
		t.Helper()
		t.Fatalf("verbstest: offset is %d and n is %d, and neither may be negative", offset, n)
	}
	return []verbs.SGE{e.MR.SGE(offset, n)}
}

// WR returns a signaled request between the first n bytes of e's buffer and of peer's.
func (e *End) WR(id uint64, op verbs.Op, n int, peer *End) verbs.SendWR {
	e.test().Helper()
	e.Net.require(peer.made(), noPeer)
	wr := verbs.SendWR{ID: id, Op: op, Flags: verbs.SendSignaled, SGL: e.SGL(0, n), RemoteAddr: peer.MR.Addr(), RKey: peer.MR.RKey()}
	if e.QP.Config().Type == verbs.UD {
		wr.To = peer.QP.Endpoint().Dest()
	}
	return wr
}

// Post posts requests, and fails the test if one is refused. It does not wait for them.
func (e *End) Post(wrs ...verbs.SendWR) {
	e.test().Helper()
	e.Net.must(e.QP.PostSend(wrs...))
}

// Recv posts a receive for n bytes of e's buffer from offset on.
func (e *End) Recv(id uint64, offset, n int) {
	e.test().Helper()
	e.Net.must(e.QP.PostRecv(verbs.RecvWR{ID: id, SGL: e.SGL(offset, n)}))
}
