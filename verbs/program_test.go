package verbs_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/verbs"
)

// A program is random work for one direction of a connection, with the outcome
// that running it once, in order, on plain memory gives. It is written a round at
// a time, while the connection is idle.
//
// One-sided requests share a small arena at the responder, so a request that is
// repeated, lost or moved changes what later ones find. Within a round, every
// request and every receive has local memory of its own.
type program struct {
	rnd                 *rand.Rand
	from, to            *rig.End
	local, inbox, arena *modelMemory
	localKey            *modelKey   // for local
	arenaKeys           []*modelKey // which the program of the other direction manages
	nextID              uint64

	// Of this round:
	steps                  []programStep
	recvs                  []verbs.RecvWR
	wantSent, wantReceived []verbs.WC
	lent                   []*modelKey // those of arenaKeys that it may use
	reading                [][2]int    // ranges of the arena that READs since the last fence name
}

type programStep struct {
	verbs.SendWR
	pages [][]byte // for an OpRegMR, to be mapped at addr just before the post
	addr  uint64
}

const (
	roundRequests = 50
	arenaSize     = 16 << 10
	atomicWords   = 4
	modelPage     = 512
	modelInline   = 64
)

// modelOps has each operation as often as it is to be drawn. OpLocalInv stands for
// whichever key operation is due.
var modelOps = slices.Concat(
	slices.Repeat([]verbs.Op{
		verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap,
	}, 4),
	[]verbs.Op{verbs.OpSendInv, verbs.OpAtomicWrite, verbs.OpFlush, verbs.OpLocalInv, verbs.OpLocalInv, verbs.OpLocalInv},
)

// A modelMemory is a region and what it should hold.
type modelMemory struct {
	mr         *verbs.MR
	have, want []byte
	used       int // in this round
}

func newModelMemory(rnd *rand.Rand, e *rig.End, size int) *modelMemory {
	m := &modelMemory{have: make([]byte, size), want: make([]byte, size), used: size}
	m.mr = e.Register(m.have, rig.AllAccess|verbs.AccessBind)
	m.renew(rnd)
	return m
}

// renew gives what has been used new contents.
func (m *modelMemory) renew(rnd *rand.Rand) {
	rig.Fill(m.want[:m.used], rnd.Uint64())
	copy(m.have, m.want[:m.used])
	m.used = 0
}

func (m *modelMemory) check(what string) (err error) {
	m.mr.Do(func() {
		if bytes.Equal(m.have, m.want) {
			return
		}
		i := 0
		for m.have[i] == m.want[i] {
			i++
		}
		err = fmt.Errorf("byte %d of %s is %#x, want %#x", i, what, m.have[i], m.want[i])
	})
	return err
}

// A modelView is a way to name the bytes of a modelMemory from offset on.
type modelView struct {
	key            verbs.Key
	addr           uint64
	offset, length int
}

func (m *modelMemory) whole() modelView {
	return modelView{key: m.mr.RKey(), addr: m.mr.Addr(), length: len(m.have)}
}

func (v modelView) address(offset int) uint64 { return v.addr + uint64(offset-v.offset) }

// split cuts n bytes into three SGEs, some perhaps empty.
func (v modelView) split(rnd *rand.Rand, offset, n int) []verbs.SGE {
	sge := func(from, to int) verbs.SGE {
		return verbs.SGE{Addr: v.address(offset + from), Length: uint32(to - from), LKey: v.key}
	}
	i := rnd.IntN(n + 1)
	j := i + rnd.IntN(n-i+1)
	return []verbs.SGE{sge(0, i), sge(i, j), sge(j, n)}
}

// A modelKey is a fast registration or a window, as the requests written so far
// will leave it.
type modelKey struct {
	modelView
	valid bool
	over  *modelMemory
	mr    *verbs.MR // one of these is set
	mw    *verbs.MW
	state func() (verbs.Key, bool)
}

func newModelKey(e *rig.End, over *modelMemory, window bool) *modelKey {
	k := &modelKey{over: over}
	var err error
	if window {
		k.mw, err = e.PD.AllocMW(verbs.MWType2)
		k.state = k.mw.KeyState
	} else {
		k.mr, err = e.PD.AllocMR(len(over.have)/modelPage + 2)
		k.state = k.mr.KeyState
	}
	require.NoError(e.T, err)
	k.key, _ = k.state()
	return k
}

// change returns the request that invalidates k, or else the one that makes its
// next key valid for the given bytes at a new address.
func (k *modelKey) change(rnd *rand.Rand, offset, length int) programStep {
	k.valid = !k.valid
	if !k.valid {
		return programStep{SendWR: verbs.SendWR{Op: verbs.OpLocalInv, InvalidateKey: k.key}}
	}
	k.modelView = modelView{key: k.key.Next(), addr: 8 * rnd.Uint64N(1<<40), offset: offset, length: length}
	if k.mw != nil {
		b := verbs.Bind{
			MW: k.mw, Key: k.key, MR: k.over.mr, Addr: k.over.whole().address(offset), Length: uint64(length),
			Access: rig.AllAccess &^ verbs.AccessLocalWrite,
		}
		k.addr = b.Addr
		if rnd.IntN(2) == 0 {
			k.addr, b.Access = 0, b.Access|verbs.AccessZeroBased
		}
		return programStep{SendWR: verbs.SendWR{Op: verbs.OpBindMW, Bind: b}}
	}
	mem, first := k.over.have[offset:][:length], min(length, modelPage-int(k.addr%modelPage))
	return programStep{
		SendWR: verbs.SendWR{Op: verbs.OpRegMR, Reg: verbs.FastReg{MR: k.mr, Key: k.key, Access: rig.AllAccess}},
		pages:  slices.AppendSeq([][]byte{mem[:first]}, slices.Chunk(mem[first:], 4*modelPage)), addr: k.addr,
	}
}

func (k *modelKey) check() error {
	if key, valid := k.state(); key != k.key || valid != k.valid {
		return fmt.Errorf("key %v (valid: %t) should be %v (valid: %t)", key, valid, k.key, k.valid)
	}
	return nil
}

func newProgram(rnd *rand.Rand, from, to *rig.End) *program {
	const roundBytes = roundRequests * 1200
	p := &program{
		rnd: rnd, from: from, to: to,
		local: newModelMemory(rnd, from, roundBytes), inbox: newModelMemory(rnd, to, roundBytes), arena: newModelMemory(rnd, to, arenaSize),
	}
	p.localKey = newModelKey(from, p.local, false)
	for i := range 4 {
		p.arenaKeys = append(p.arenaKeys, newModelKey(to, p.arena, i%2 == 0))
	}
	return p
}

// writeRound writes a round for both directions of a connection. Half the keys of
// an arena are the requester's to use, and the rest the responder's to change.
func writeRound(a, b *program) {
	half := len(a.arenaKeys) / 2
	for _, p := range []*program{a, b} {
		p.arenaKeys = slices.Concat(p.arenaKeys[half:], p.arenaKeys[:half])
		p.lent = p.arenaKeys[:half]
	}
	a.write(b.arenaKeys[half:])
	b.write(a.arenaKeys[half:])
}

func (p *program) write(managed []*modelKey) {
	p.local.renew(p.rnd)
	p.inbox.renew(p.rnd)
	p.steps, p.recvs, p.wantSent, p.wantReceived, p.reading = p.steps[:0], p.recvs[:0], p.wantSent[:0], p.wantReceived[:0], nil
	for i := range roundRequests {
		var step programStep
		if op := modelOps[p.rnd.IntN(len(modelOps))]; op == verbs.OpLocalInv {
			step = p.keyRequest(managed)
		} else {
			step.SendWR = p.request(op)
		}
		step.ID = p.nextID
		if p.rnd.IntN(2) == 0 || i%4 == 0 || i == roundRequests-1 {
			step.Flags |= verbs.SendSignaled
			wc := verbs.WC{ID: step.ID, Queue: verbs.SendQueue, Op: step.Op, QPN: p.from.QP.QPN()}
			if step.Op == verbs.OpRead || step.Op == verbs.OpFetchAdd || step.Op == verbs.OpCompareSwap {
				wc.ByteLen = step.SGL[0].Length + step.SGL[1].Length + step.SGL[2].Length
			}
			p.wantSent = append(p.wantSent, wc)
		}
		p.steps, p.nextID = append(p.steps, step), p.nextID+1
	}
}

func (p *program) keyRequest(managed []*modelKey) programStep {
	i := p.rnd.IntN(len(managed) + 1)
	if i == len(managed) {
		return p.localKey.change(p.rnd, 0, len(p.local.have))
	}
	offset := 8 * p.rnd.IntN(atomicWords)
	return managed[i].change(p.rnd, offset, arenaSize/2+p.rnd.IntN(arenaSize/2-offset))
}

// request makes one that goes on the wire, and applies it to the model.
func (p *program) request(op verbs.Op) verbs.SendWR {
	rnd, source, target, lent := p.rnd, p.local.whole(), p.arena.whole(), p.lent[p.rnd.IntN(len(p.lent))]
	if p.localKey.valid {
		source = p.localKey.modelView
	}
	if lent.valid {
		target = lent.modelView
	} else if op == verbs.OpSendInv {
		op = verbs.OpSend
	}
	at, n := p.extent(op, target)
	wr := verbs.SendWR{Op: op, Imm: rnd.Uint32(), RemoteAddr: target.address(at), RKey: target.key, Add: rnd.Uint64(), Swap: rnd.Uint64()}
	p.fence(&wr, at, n)
	if op == verbs.OpFlush {
		wr.Flush = verbs.Flush{Type: verbs.AccessFlushGlobal, Length: uint32(n), WholeRegion: n == 0}
		return wr
	}
	wr.SGL = source.split(rnd, p.local.used, n)
	local, remote := p.local.want[p.local.used:][:n], p.arena.want[at:][:n]
	p.local.used += n

	switch op {
	case verbs.OpSendInv:
		wr.InvalidateKey, lent.valid = lent.key, false
		p.receive(&wr, local)
	case verbs.OpSend, verbs.OpSendImm:
		p.receive(&wr, local)
	case verbs.OpWriteImm:
		p.receive(&wr, local)
		copy(remote, local)
	case verbs.OpWrite, verbs.OpAtomicWrite:
		copy(remote, local)
	case verbs.OpRead:
		copy(local, remote)
		return wr
	default:
		old := binary.NativeEndian.Uint64(remote)
		copy(local, remote)
		wr.Compare = old + rnd.Uint64N(2)
		if op == verbs.OpFetchAdd {
			binary.NativeEndian.PutUint64(remote, old+wr.Add)
		} else if wr.Compare == old {
			binary.NativeEndian.PutUint64(remote, wr.Swap)
		}
		return wr
	}
	if n <= modelInline && rnd.IntN(2) == 0 {
		wr.Flags |= verbs.SendInline
	}
	return wr
}

// extent chooses n bytes of the arena that the target covers.
func (p *program) extent(op verbs.Op, target modelView) (at, n int) {
	if op == verbs.OpFetchAdd || op == verbs.OpCompareSwap || op == verbs.OpAtomicWrite {
		return target.offset + 8*p.rnd.IntN(atomicWords), 8
	}
	longest := []int{1, modelInline, 1100, 6000}[p.rnd.IntN(4)]
	if p.rnd.IntN(32) == 0 {
		longest = arenaSize
	}
	spare := len(p.local.have) - p.local.used - 8*(roundRequests-len(p.steps)-1) // the rest may be atomics
	n = p.rnd.IntN(min(longest, target.length, spare+1))
	skip := p.rnd.IntN(target.length - n)
	if p.rnd.IntN(2) == 0 { // so that short requests meet too
		skip = min(skip, 8*atomicWords+p.rnd.IntN(modelInline))
	}
	return target.offset + skip, n
}

// fence keeps wr from disturbing a READ before it: one that is asked for again sees
// what has been written since, and needs its key still.
func (p *program) fence(wr *verbs.SendWR, at, n int) {
	overlaps := func(r [2]int) bool { return r[0] < at+n && at < r[1] }
	writes := !slices.Contains([]verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpRead, verbs.OpFlush}, wr.Op)
	if writes && slices.ContainsFunc(p.reading, overlaps) || wr.Op == verbs.OpSendInv || p.rnd.IntN(20) == 0 {
		wr.Flags, p.reading = verbs.SendFence, nil
	}
	if wr.Op == verbs.OpRead {
		p.reading = append(p.reading, [2]int{at, at + n})
	}
}

// receive adds the receive that wr takes.
func (p *program) receive(wr *verbs.SendWR, message []byte) {
	recv := verbs.RecvWR{ID: p.nextID}
	wc := verbs.WC{
		ID: recv.ID, Queue: verbs.RecvQueue, Op: verbs.OpRecvWriteImm, ByteLen: uint32(len(message)),
		Invalidated: wr.InvalidateKey, QPN: p.to.QP.QPN(),
	}
	if wr.Op == verbs.OpSendImm || wr.Op == verbs.OpWriteImm {
		wc.HasImm, wc.Imm = true, wr.Imm
	}
	if wr.Op != verbs.OpWriteImm {
		wc.Op, recv.SGL = verbs.OpRecv, p.inbox.whole().split(p.rnd, p.inbox.used, len(message))
		p.inbox.used += copy(p.inbox.want[p.inbox.used:], message)
	}
	p.recvs, p.wantReceived = append(p.recvs, recv), append(p.wantReceived, wc)
}

// check compares the memory and the keys with the model, once both directions
// have ended their round.
func (p *program) check() error {
	errs := []error{
		p.local.check("the requester's memory"), p.inbox.check("the messages received"), p.arena.check("the target's memory"),
		p.localKey.check(),
	}
	for _, k := range p.arenaKeys {
		errs = append(errs, k.check())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("after %d requests of %v: %w", p.nextID, p.from.QP, err)
	}
	return nil
}
