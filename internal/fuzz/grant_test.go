package fuzz

import (
	"bytes"
	"slices"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// The model of memory, and its two oracles.

// A cell is the place of a byte in the arena.
type cell int16

// noCell stands for a byte that no key grants.
const noCell cell = -1

// A grant is what one key allows. The model makes and ends grants by the results of
// calls and by completions, and never asks the device about a key.
type grant struct {
	key    verbs.Key
	pd     int
	access verbs.Access
	addr   uint64
	cells  []cell
	parent *grant     // of a window
	only   *queuePair // of a type 2 window
	// A key that a completion has ended may have served earlier in the same step.
	ending, ended bool
}

func (g *grant) live() bool { return !g.ended && (g.parent == nil || !g.parent.ended) }

// at returns the n cells at addr, or nil if g lacks any of them.
func (g *grant) at(addr uint64, n int) []cell {
	if addr < g.addr || addr-g.addr > uint64(len(g.cells)) || n > len(g.cells)-int(addr-g.addr) {
		return nil
	}
	return g.cells[addr-g.addr:][:n]
}

// memory is one arena that all regions lie in. Each byte that a step has no right
// to is a canary, within the regions as well as between them.
type memory struct {
	arena, before []byte // now, and when the world last settled
	writable      []bool // in this step
	grants        []*grant
	holders       []*holder
}

const arenaSize = 16 << 10

// allCells maps the arena onto itself.
var allCells = func() (all [arenaSize]cell) {
	for i := range all {
		all[i] = cell(i)
	}
	return all
}()

// remote returns the memory that q's peer may reach. There are two answers if the
// key has been given again in this step.
func (w *world) remote(q *queuePair, need verbs.Access, key uint32, addr uint64, n int) (found [][]cell) {
	for _, g := range w.grants {
		if g.key == verbs.Key(key) && g.live() && g.pd == q.pd && g.access&q.before.Access&need != 0 && (g.only == nil || g.only == q) {
			if cells := g.at(addr, n); cells != nil {
				found = append(found, cells)
			}
		}
	}
	return found
}

// local is remote for a piece of a request in pd.
func (w *world) local(pd int, need verbs.Access, s piece) (found [][]cell) {
	if s.Data != nil && pd == dmaPD {
		return [][]cell{s.data}
	}
	for _, g := range w.grants {
		if g.key == s.LKey && g.live() && g.pd == pd && g.access&need == need && g.parent == nil {
			if cells := g.at(s.Addr, int(s.Length)); cells != nil {
				found = append(found, cells)
			}
		}
	}
	return found
}

func (w *world) allow(found [][]cell) {
	for _, cells := range found {
		for _, c := range cells {
			w.writable[c] = true
		}
	}
}

func (w *world) allowRequests(queue []*request) {
	for _, r := range queue {
		for _, s := range r.pieces {
			if r.stores {
				w.allow(w.local(r.pd, verbs.AccessLocalWrite, s))
			}
		}
	}
}

// admits reports whether q had any business with p.
func (w *world) admits(q *queuePair, p *delivery) bool {
	a := &q.before
	switch {
	case a.State < verbs.StateRTR, a.State == verbs.StateError, p.Op.Service() != q.service, p.PKey|0x8000 != wire.DefaultPKey:
		return false
	case q.service == wire.UD:
		return verbs.QKey(p.QKey) == a.QKey && (p.DestQP == uint32(q.QPN()) || p.DestQP == wire.MulticastQP && q.attached)
	}
	return p.DestQP == uint32(q.QPN()) && p.from.addr == a.Dest
}

// inTurn reports whether q has come to p in this step. A duplicate must not run again.
func (q *queuePair) inTurn(p *delivery) bool {
	from, to := wire.NewPSN(uint32(q.before.RecvPSN)), wire.NewPSN(uint32(q.attr.RecvPSN))
	return q.service != wire.RC || p.PSN.Since(from) >= 0 && to.Since(p.PSN) >= 0
}

// allowPacket marks what p may have changed, and keeps what later packets depend on.
func (w *world) allowPacket(q *queuePair, p *delivery) {
	switch kind := p.Op.Kind(); {
	case kind == wire.KindReadResponse, kind == wire.KindAtomicAck:
		w.allowRequests(q.sends)
	case !q.inTurn(p):
	case kind == wire.KindSend:
		w.allowRequests(*q.receives)
	case kind == wire.KindRead:
		q.reads = append(q.reads, p.Packet)
	case p.Op == wire.AtomicWrite:
		w.allow(w.remote(q, verbs.AccessRemoteWrite, p.RKey, p.Addr, 8))
	case kind == wire.KindAtomic:
		if found := w.remote(q, verbs.AccessRemoteAtomic, p.RKey, p.Addr, 8); found != nil {
			w.allow(found)
			q.atomics = append(q.atomics, p.PSN)
		}
	case kind == wire.KindWrite:
		if p.Op.First() {
			q.writes = append(q.writes, p.Packet)
		}
		for _, first := range q.writes {
			offset := p.PSN.Since(first.PSN) * int(q.before.PathMTU)
			if p.PSN.Since(first.PSN) < 1<<16 && offset >= 0 && uint64(offset+len(p.Payload)) <= uint64(first.Length) {
				w.allow(w.remote(q, verbs.AccessRemoteWrite, first.RKey, first.Addr+uint64(offset), len(p.Payload)))
			}
		}
	}
}

// checkStores is the oracle for what has changed.
func (w *world) checkStores(delivered []delivery) {
	clear(w.writable)
	for i := range delivered {
		for _, q := range w.qps {
			if w.admits(q, &delivered[i]) {
				w.allowPacket(q, &delivered[i])
			}
		}
	}
	if bytes.Equal(w.arena, w.before) {
		return
	}
	w.reached["memory changed"]++
	const stride = 128
	for at := 0; at < arenaSize; at += stride {
		if bytes.Equal(w.arena[at:][:stride], w.before[at:][:stride]) {
			continue
		}
		for i := at; i < at+stride; i++ {
			if w.arena[i] != w.before[i] && !w.writable[i] {
				w.t.Fatalf("byte %d of the arena has changed, and nothing granted that", i)
			}
		}
	}
	copy(w.before, w.arena)
}

// holds reports whether cells held b at some time in this step.
func (w *world) holds(cells []cell, b []byte) bool {
	for i, c := range cells[:len(b)] {
		if c == noCell || w.arena[c] != b[i] && !w.writable[c] {
			return false
		}
	}
	return true
}

// checkSent is the oracle for what leaves the device.
func (w *world) checkSent(to *host, p *wire.Packet) {
	granted := func(q *queuePair) bool { return w.mayHaveSent(q, to, p) }
	if (p.Op == wire.AtomicAck || len(p.Payload) > 0 && !isMAD(p) && !mad.IsProbe(p)) && !slices.ContainsFunc(w.qps, granted) {
		w.t.Fatalf("the device has sent %v, and nothing granted those bytes", p)
	}
}

func (w *world) mayHaveSent(q *queuePair, to *host, p *wire.Packet) bool {
	switch {
	case p.Op.Service() != q.service, q.service != wire.UD && !q.talksTo(to, p):
		return false
	case p.Op == wire.AtomicAck:
		w.reached["atomic result"]++
		return slices.Contains(q.atomics, p.PSN)
	case p.Op.Kind() == wire.KindReadResponse:
		w.reached["READ response"]++
		return slices.ContainsFunc(q.reads, func(read wire.Packet) bool { return w.answers(q, &read, p) })
	}
	return slices.ContainsFunc(q.sends, func(r *request) bool { return w.carries(r, p.Payload) })
}

func (w *world) answers(q *queuePair, read, p *wire.Packet) bool {
	offset := int64(p.PSN.Since(read.PSN)) * int64(q.attr.PathMTU)
	return offset >= 0 && offset+int64(len(p.Payload)) <= int64(read.Length) && slices.ContainsFunc(
		w.remote(q, verbs.AccessRemoteRead, read.RKey, read.Addr+uint64(offset), len(p.Payload)),
		func(cells []cell) bool { return w.holds(cells, p.Payload) })
}

// carries reports whether payload is a packet's worth of r's message.
func (w *world) carries(r *request, payload []byte) bool {
	if r.stores || r.inline != nil {
		return bytes.Equal(r.inline, payload)
	}
	// The second round is for a key that has been given again in this step.
	for round := range 2 {
		var message []cell
		for _, s := range r.pieces {
			if found := w.local(r.pd, 0, s); found != nil {
				message = append(message, found[round*(len(found)-1)]...)
			} else {
				message = append(message, slices.Repeat([]cell{noCell}, int(min(s.Length, arenaSize+s.Length%256))+len(s.Data))...)
			}
		}
		for offset := 0; offset+len(payload) <= len(message); offset += int(verbs.MTU256) {
			if w.holds(message[offset:], payload) {
				return true
			}
		}
	}
	return false
}

// forgetEnded keeps a few dead keys, for the peer to try.
func (w *world) forgetEnded() {
	spare := len(w.grants) - 24
	w.grants = slices.DeleteFunc(w.grants, func(g *grant) bool {
		g.ended = g.ended || g.ending
		if g.ended {
			spare--
		}
		return g.ended && spare >= 0
	})
}
