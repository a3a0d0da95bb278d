package fuzz

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// What the program does with QPs.

const (
	rc, uc, ud = wire.RC, wire.UC, wire.UD

	queueDepth = 8
	mostSGEs   = 3
)

// A queuePair is a QP, and what the model and the peer know of it.
type queuePair struct {
	*verbs.QP
	service  wire.Service
	pd       int
	peerQPN  verbs.QPN
	attached bool
	tinyCQ   *verbs.CQ // its own, which may overrun
	overrun  bool

	before, attr verbs.QPAttr // when the step began, and when the world last settled
	receives     *[]*request  // its own, or the SRQ's
	life
}

// life is what the move to RESET ends.
type life struct {
	sends, ownReceives []*request

	// What the peer has sent that later packets depend on.
	writes, reads []wire.Packet
	atomics       []wire.PSN // those that were granted

	said       []wire.Packet // by the peer
	unsaid     []wire.Packet // the rest of its message
	unanswered []wire.Packet // the QP's requests
}

func (q *queuePair) talksTo(h *host, p *wire.Packet) bool {
	return h.addr == q.attr.Dest && p.DestQP == uint32(q.attr.DestQPN)
}

func (w *world) newQP(typ verbs.QPType, peerQPN verbs.QPN) *queuePair {
	q := &queuePair{service: map[verbs.QPType]wire.Service{verbs.RC: rc, verbs.UC: uc, verbs.UD: ud}[typ], pd: w.somePD(), peerQPN: peerQPN}
	cfg := verbs.QPConfig{
		Type: typ, SendCQ: w.cq, RecvCQ: w.cq, UserData: q, QKey: qkey,
		MaxSendWR: queueDepth, MaxRecvWR: queueDepth, MaxSendSGE: mostSGEs, MaxRecvSGE: mostSGEs, MaxInline: 32,
		MTU: oneOf(w.dice, verbs.MTU256, verbs.MTU256, verbs.MTU512, verbs.MTU1024, verbs.MTU4096), ReadDepth: oneOf(w.dice, 1, 2, 4, 16),
	}
	q.receives = &q.ownReceives
	if w.oneIn(3) {
		cfg.SRQ, q.receives = w.srq, &w.shared
	}
	if w.oneIn(10) {
		q.tinyCQ = must(w.dev.CreateCQ(2, nil))
		cfg.SendCQ, cfg.RecvCQ = q.tinyCQ, q.tinyCQ
	}
	q.QP = must(w.pds[q.pd].CreateQP(cfg))
	q.attached = typ == verbs.UD && w.oneIn(2)
	if q.attached {
		require.NoError(w.t, q.Attach(w.group))
	}
	w.bringUp(q)
	return q
}

func (w *world) replaceQP() {
	i := w.IntN(len(w.qps))
	q := w.qps[i]
	w.note("  %v is closed", q.QP)
	if q.attached {
		require.NoError(w.t, q.Detach(w.group))
	}
	require.NoError(w.t, q.Close())
	w.qps[i] = w.newQP(q.Config().Type, q.peerQPN)
}

func (w *world) reset(q *queuePair) {
	w.note("  %v is reset", q.QP)
	require.NoError(w.t, q.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState))
	q.life = life{}
	w.settle()
}

func (w *world) somePSN() verbs.PSN {
	return verbs.PSN(oneOf(w.dice, 0, 1<<24-1, 1<<24-5, 1<<23-2, w.Uint32N(1<<24)))
}

// someAttr returns attributes that are good for any move.
func (w *world) someAttr(q *queuePair) verbs.QPAttr {
	return verbs.QPAttr{
		Port: 1, Access: w.some(remoteRights), QKey: qkey, Dest: w.peer.addr, DestQPN: q.peerQPN, PathMTU: q.Config().MTU,
		RecvPSN: w.somePSN(), SendPSN: w.somePSN(), NotifyDrained: w.oneIn(2),
		Timeout: oneOf[uint8](w.dice, 0, 1, 8, 14, 14, 20, 31), RetryCount: oneOf[uint8](w.dice, 0, 1, 7, 7),
		RNRRetry: oneOf[uint8](w.dice, 0, 1, 7), MinRNRTimer: uint8(w.IntN(32)),
		MaxReadAtomic: oneOf(w.dice, 0, 1, 2, 4, 16), MaxDestReadAtomic: oneOf(w.dice, 0, 1, 2, 4, 4, 16, 16),
	}
}

const rcOnly = verbs.AttrMaxDestReadAtomic | verbs.AttrMinRNRTimer | verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry |
	verbs.AttrMaxReadAtomic

// needs is the attributes for each move on the way up, on RC.
var needs = map[verbs.State]verbs.AttrMask{
	verbs.StateInit: verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrAccess,
	verbs.StateRTR:  verbs.AttrDest | verbs.AttrDestQPN | verbs.AttrPathMTU | verbs.AttrRecvPSN | verbs.AttrMaxDestReadAtomic | verbs.AttrMinRNRTimer,
	verbs.StateRTS:  verbs.AttrSendPSN | verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxReadAtomic,
}

func (w *world) modify(q *queuePair, to verbs.State, mask verbs.AttrMask) {
	attr := w.someAttr(q)
	attr.State = to
	if q.service != rc {
		mask &^= rcOnly
	}
	if mask&verbs.AttrDest != 0 && w.oneIn(20) {
		attr.Dest = w.stranger.addr
	}
	err := q.Modify(attr, mask|verbs.AttrState)
	w.note("  %v is modified with %v of %+v: %v", q.QP, mask, attr, err)
}

// bringUp connects a QP in RESET, and posts a few receives.
func (w *world) bringUp(q *queuePair) {
	switch {
	case q.service == ud:
		require.NoError(w.t, q.Ready())
	case w.oneIn(2):
		peer := verbs.Endpoint{Addr: w.peer.addr, QPN: q.peerQPN, PSN: w.somePSN(), ReadDepth: 16}
		require.NoError(w.t, q.Connect(peer, &verbs.ConnectConfig{Timeout: oneOf(w.dice, 0, 50*time.Millisecond)}))
	default:
		for to, last := verbs.StateInit, oneOf(w.dice, verbs.StateRTR, verbs.StateRTS, verbs.StateRTS, verbs.StateRTS); to <= last; to++ {
			w.modify(q, to, needs[to])
		}
	}
	w.postReceivesTo(q, w.IntN(4))
}

// pickQP usually connects a QP anew if it has failed, as most soon do.
func (w *world) pickQP(suits func(*queuePair) bool) *queuePair {
	q := mostly(w.dice, w.qps, suits)
	if state := q.attr.State; state == verbs.StateError && !w.oneIn(8) || state != verbs.StateRTS && w.oneIn(5) {
		w.reset(q)
		w.bringUp(q)
		w.settle()
	}
	return q
}

func anyQP(*queuePair) bool { return true }

func (w *world) modifyQP() {
	q := oneOf(w.dice, w.qps...)
	switch state := q.attr.State; {
	case w.oneIn(12):
		w.reset(q)
	case w.oneIn(12):
		w.modify(q, verbs.StateError, 0)
	case w.oneIn(12):
		w.modify(q, verbs.State(1+w.IntN(7)), verbs.AttrMask(w.Uint32()&w.Uint32()&w.Uint32()))
	case state < verbs.StateRTS:
		w.modify(q, state+1, needs[state+1])
	case state == verbs.StateRTS && w.oneIn(2):
		w.modify(q, verbs.StateSQD, verbs.AttrNotifyDrained)
	case state == verbs.StateSQD && w.oneIn(2):
		w.modify(q, verbs.StateSQD, (rcOnly|verbs.AttrAccess|verbs.AttrDest)&verbs.AttrMask(w.Uint32()))
	case q.service == ud:
		w.modify(q, verbs.StateRTS, 0)
	default:
		w.modify(q, verbs.StateRTS, verbs.AttrAccess)
	}
}

// addPiece gives r about n bytes of memory that has the right needed, most of the time.
func (w *world) addPiece(r *request, need verbs.Access, n int) {
	var s piece
	if r.pd == dmaPD && w.oneIn(2) || w.oneIn(60) {
		s.Data, s.data = w.carve(n)
	} else {
		g := mostly(w.dice, w.grants, func(g *grant) bool {
			return g.live() && g.pd == r.pd && g.parent == nil && g.access&need == need && len(g.cells) >= n
		})
		addr, length := w.within(g, n)
		s.SGE = verbs.SGE{Addr: addr, Length: uint32(length), LKey: g.key}
		if w.oneIn(80) {
			s.Length = spoil(w.dice, s.Length)
		}
	}
	r.pieces = append(r.pieces, s)
}

func (w *world) postReceives() { w.postReceivesTo(w.pickQP(anyQP), 1+w.IntN(4)) }

func (w *world) postReceivesTo(q *queuePair, n int) {
	pd, post := q.pd, q.PostRecv
	if q.receives == &w.shared {
		pd, post = 0, w.srq.PostRecv
	}
	var chain []*request
	var wrs []verbs.RecvWR
	for range n {
		r := w.newRequest(pd)
		r.stores = true
		for range oneOf(w.dice, 0, 1, 1, 1, 2, 2, mostSGEs, mostSGEs) {
			w.addPiece(r, verbs.AccessLocalWrite, oneOf(w.dice, 1500, w.size(longest)))
		}
		chain, wrs = append(chain, r), append(wrs, verbs.RecvWR{ID: r.id, SGL: r.sgl()})
	}
	w.note("  %v is given %v", q.QP, wrs)
	w.enter(q.receives, chain, post(wrs...))
}

// sendOps is in the order that gives UD the first two and UC the first four.
var sendOps = []verbs.Op{
	verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm, verbs.OpSendInv,
	verbs.OpRead, verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap, verbs.OpAtomicWrite, verbs.OpFlush,
}

func (w *world) postSends() {
	q := w.pickQP(anyQP)
	var chain []*request
	var wrs []verbs.SendWR
	for range 1 + w.IntN(3) {
		r, wr := w.someSend(q)
		chain, wrs = append(chain, r), append(wrs, wr)
	}
	w.post(q, chain, wrs...)
}

func (w *world) someSend(q *queuePair) (*request, verbs.SendWR) {
	ops, most := sendOps, longest
	if q.service == uc && !w.oneIn(30) {
		ops = ops[:4]
	} else if q.service == ud && !w.oneIn(30) {
		ops, most = ops[:2], int(q.Config().MTU)/2
	}
	r := w.newRequest(q.pd)
	wr := verbs.SendWR{
		ID: r.id, Op: oneOf(w.dice, ops...), RemoteAddr: 1 << 20, RKey: 0x4200, InvalidateKey: 0x4200,
		Flags: oneOf(w.dice, 0, verbs.SendFence, verbs.SendSolicited, 0) | oneOf(w.dice, 0, verbs.SendSignaled, verbs.SendSignaled),
	}
	if q.service == ud {
		wr.To = verbs.Dest{Addr: oneOf(w.dice, w.peer, w.peer, w.stranger).addr, QPN: q.peerQPN, QKey: oneOf(w.dice, qkey, verbs.OwnQKey)}
	}
	r.silent = wr.Flags&verbs.SendSignaled == 0
	r.stores = wr.Op == verbs.OpRead || wr.Op == verbs.OpFetchAdd || wr.Op == verbs.OpCompareSwap
	var need verbs.Access
	if r.stores {
		need = verbs.AccessLocalWrite
	}
	switch {
	case wr.Op == verbs.OpFlush:
		wr.Flush = verbs.Flush{Type: verbs.AccessFlushGlobal, Length: 8}
	case wr.Op == verbs.OpFetchAdd, wr.Op == verbs.OpCompareSwap, wr.Op == verbs.OpAtomicWrite:
		w.addPiece(r, need, 8)
	case !r.stores && w.oneIn(5):
		r.inline = w.bytes(1 + w.IntN(32))
		r.pieces, wr.Flags = []piece{{SGE: verbs.SGE{Data: r.inline}}}, wr.Flags|verbs.SendInline
	default:
		for range oneOf(w.dice, 0, 1, 1, 1, 2, mostSGEs) {
			w.addPiece(r, need, w.size(most))
		}
	}
	wr.SGL = r.sgl()
	return r, wr
}

// post reports whether q has taken the whole chain.
func (w *world) post(q *queuePair, chain []*request, wrs ...verbs.SendWR) bool {
	for _, wr := range wrs {
		w.note("  %v is given %v %d, flags %v, %v", q.QP, wr.Op, wr.ID, wr.Flags, wr.SGL)
	}
	err := q.PostSend(wrs...)
	w.enter(&q.sends, chain, err)
	return err == nil
}
