package fuzz

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// What the program does with regions and windows.

type holderKind int

const (
	ordinary holderKind = iota
	fastReg
	window1
	window2
)

// A holder is a region or a window.
type holder struct {
	kind  holderKind
	pd    int
	mr    *verbs.MR
	mw    *verbs.MW
	grant *grant    // the last that it was given
	key   verbs.Key // the last that was posted for it
}

const (
	remoteRights = verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic | verbs.AccessFlushGlobal
	regionRights = remoteRights | verbs.AccessLocalWrite | verbs.AccessBind
	pageSize     = 512
	longest      = 3000 // bytes in a region
)

// some returns all of the rights, or else a random part of them.
func (w *world) some(rights verbs.Access) verbs.Access {
	if w.oneIn(3) {
		return rights & verbs.Access(w.Uint32())
	}
	return rights
}

// regionAccess returns rights that a region may have together.
func (w *world) regionAccess() verbs.Access {
	access := w.some(regionRights)
	if access&verbs.AccessLocalWrite == 0 {
		access &= verbs.AccessRemoteRead | verbs.AccessBind
	}
	return access
}

// somePD favours one, so that most keys suit most QPs.
func (w *world) somePD() int { return oneOf(w.dice, 0, 0, 0, 0, dmaPD) }

// carve returns n bytes of the arena. Their capacity runs on, so that an overrun
// hits a canary and not a bounds check.
func (w *world) carve(n int) ([]byte, []cell) {
	at := w.IntN(arenaSize - n)
	return w.arena[at : at+n], allCells[at : at+n : at+n]
}

func (w *world) openMemory() {
	w.arena, w.writable = w.bytes(arenaSize), make([]bool, arenaSize)
	w.before = slices.Clone(w.arena)
	for _, kind := range []holderKind{ordinary, ordinary, ordinary, ordinary, fastReg, fastReg, window1, window2, window2} {
		w.holders = append(w.holders, w.newHolder(kind))
	}
}

func (w *world) newHolder(kind holderKind) *holder {
	h := &holder{kind: kind, pd: w.somePD()}
	switch pd := w.pds[h.pd]; kind {
	case ordinary:
		buf, cells := w.carve(oneOf(w.dice, longest, longest, w.size(longest)))
		access := w.regionAccess()
		if w.oneIn(3) {
			h.mr = must(pd.RegMRIOVA(buf, oneOf(w.dice, 0, 3, 1<<32-100, -uint64(len(buf))), access))
		} else {
			h.mr = must(pd.RegMR(buf, access))
		}
		w.give(h, &grant{key: h.mr.RKey(), access: access, addr: h.mr.Addr(), cells: cells})
	case fastReg:
		h.mr = must(pd.AllocMR(5))
		h.key = h.mr.RKey()
	default:
		h.mw = must(pd.AllocMW(map[holderKind]verbs.MWType{window1: verbs.MWType1, window2: verbs.MWType2}[kind]))
		h.key = h.mw.RKey()
	}
	return h
}

func (w *world) give(h *holder, g *grant) {
	w.note("  key %v grants %v on %d bytes at %#x in PD %d", g.key, g.access, len(g.cells), g.addr, h.pd)
	if h.grant != nil {
		h.grant.ending = true
	}
	h.grant, g.pd, w.grants = g, h.pd, append(w.grants, g)
}

func (w *world) invalidate(key verbs.Key) {
	for _, g := range w.grants {
		g.ending = g.ending || g.key == key
	}
}

func (w *world) replaceMemory() {
	i := w.IntN(len(w.holders))
	h := w.holders[i]
	if h.kind == ordinary && w.oneIn(2) {
		buf, cells := w.carve(longest)
		if pd, access := w.somePD(), w.regionAccess(); h.mr.Rereg(w.pds[pd], buf, access) == nil {
			h.grant.ended, h.pd = true, pd
			w.give(h, &grant{key: h.mr.RKey(), access: access, addr: h.mr.Addr(), cells: cells})
		}
		return
	}
	closeIt := h.mr.Close
	if h.mw != nil {
		closeIt = h.mw.Close
	}
	if err := closeIt(); err != nil {
		require.ErrorIs(w.t, err, verbs.ErrBusy)
		return
	}
	if h.grant != nil {
		w.note("  key %v is closed", h.grant.key)
		h.grant.ended = true
	}
	w.holders[i] = w.newHolder(h.kind)
}

// within returns a range in g, of about n bytes. Now and then it is just outside.
func (w *world) within(g *grant, n int) (addr uint64, length int) {
	n = min(n, len(g.cells))
	room := len(g.cells) - n
	offset := oneOf(w.dice, 0, room, w.IntN(room+1), w.IntN(room+1))
	if w.oneIn(25) {
		offset = oneOf(w.dice, -1, -8, room+1, room+8)
	}
	return g.addr + uint64(offset), n
}

func (w *world) postKeyOp() {
	q := w.pickQP(func(q *queuePair) bool { return q.service != ud && q.tinyCQ == nil && len(q.sends) == 0 })
	if q.tinyCQ != nil { // the model cannot do without the completion
		return
	}
	h := mostly(w.dice, w.holders[4:], func(h *holder) bool { return h.pd == q.pd })
	if h.kind != window1 && !w.oneIn(6) {
		r, key := w.newRequest(q.pd), h.key
		if h.grant != nil && w.oneIn(2) {
			key = h.grant.key
		}
		r.succeed = func() { w.invalidate(key) }
		w.post(q, []*request{r}, verbs.SendWR{ID: r.id, Op: verbs.OpLocalInv, Flags: verbs.SendSignaled, InvalidateKey: key})
		if w.oneIn(4) {
			return
		}
	}
	key := h.key.Next()
	if w.oneIn(8) {
		key = h.key
	}
	if h.kind == fastReg {
		w.postRegistration(q, h, key)
	} else {
		w.postBind(q, h, key)
	}
}

func (w *world) postRegistration(q *queuePair, h *holder, key verbs.Key) {
	g := &grant{key: key, access: w.regionAccess(), addr: oneOf(w.dice, 0, 1<<40, 1<<40+4, uint64(w.Uint32()))}
	var bufs [][]byte
	var cells [][]cell
	for n, left := pageSize-int(g.addr%pageSize), w.IntN(6); left >= 0; n, left = pageSize, left-1 {
		if left == 0 || w.oneIn(20) {
			n = w.size(2 * pageSize)
		}
		b, c := w.carve(n)
		bufs, cells = append(bufs, b), append(cells, c)
	}
	g.cells = slices.Concat(cells[:must(h.mr.Map(bufs, g.addr, pageSize))]...)
	r := w.newRequest(q.pd)
	r.succeed = func() { w.give(h, g) }
	wr := verbs.SendWR{ID: r.id, Op: verbs.OpRegMR, Flags: verbs.SendSignaled, Reg: verbs.FastReg{MR: h.mr, Key: key, Access: g.access}}
	if w.post(q, []*request{r}, wr) {
		h.key = key
	}
}

func (w *world) postBind(q *queuePair, h *holder, key verbs.Key) {
	parent := mostly(w.dice, w.holders[:6], func(p *holder) bool {
		return p.pd == q.pd && p.grant != nil && p.grant.live() && p.grant.access&verbs.AccessBind != 0
	})
	if parent.grant == nil {
		return
	}
	addr, length := w.within(parent.grant, oneOf(w.dice, 1000, w.size(longest)))
	bind := verbs.Bind{MW: h.mw, MR: parent.mr, Addr: addr, Length: uint64(length), Access: w.some(remoteRights)}
	g := &grant{key: key, access: bind.Access, addr: addr}
	r := w.newRequest(q.pd)
	r.succeed = func() {
		g.parent, g.cells = parent.grant, parent.grant.at(addr, length)
		need := verbs.AccessBind
		if g.access&(verbs.AccessRemoteWrite|verbs.AccessRemoteAtomic) != 0 {
			need |= verbs.AccessLocalWrite
		}
		if g.parent.access&need != need || g.parent.pd != h.pd { // the bind should have failed
			g.cells = nil
		}
		w.give(h, g)
	}
	if h.kind == window1 {
		var err error
		g.key, err = q.BindMW(r.id, verbs.SendSignaled, bind)
		w.enter(&q.sends, []*request{r}, err)
		return
	}
	bind.Key, g.only = key, q
	if w.oneIn(3) {
		bind.Access, g.addr = bind.Access|verbs.AccessZeroBased, 0
	}
	if w.post(q, []*request{r}, verbs.SendWR{ID: r.id, Op: verbs.OpBindMW, Flags: verbs.SendSignaled, Bind: bind}) {
		h.key = key
	}
}
