package verbs_test

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// A program is random work for one direction of a connection, with the outcome
// that running it once, in order, on plain memory gives.
//
// One-sided requests share a small arena at the responder, so a request that is
// repeated, lost or moved changes what later ones find. Every request and every
// receive has local memory of its own.
type program struct {
	from, to *rig.End
	sends    []verbs.SendWR
	recvs    []verbs.RecvWR

	local, inbox, arena       []byte // registered memory
	wantLocal, wantInbox      []byte
	wantArena                 []byte
	wantSent, wantReceived    []verbs.WC
	localUsed, inboxUsed      int
	localMR, inboxMR, arenaMR *verbs.MR
}

const (
	arenaSize    = 16 << 10
	atomicWords  = 4
	longestPiece = 6000
	modelDepth   = 16
)

func newProgram(rnd *rand.Rand, from, to *rig.End, requests int) *program {
	p := &program{from: from, to: to}
	memory := func(e *rig.End, size int) ([]byte, []byte, *verbs.MR) {
		b := make([]byte, size)
		rig.Fill(b, rnd.Uint64())
		return b, slices.Clone(b), e.Register(b, rig.AllAccess)
	}
	p.local, p.wantLocal, p.localMR = memory(from, requests*longestPiece)
	p.inbox, p.wantInbox, p.inboxMR = memory(to, requests*longestPiece)
	p.arena, p.wantArena, p.arenaMR = memory(to, arenaSize)
	var reading [][2]int // ranges of the arena that READs since the last fence name
	for id := range uint64(requests) {
		wr := p.add(rnd, id)
		start := int(wr.RemoteAddr - p.arenaMR.Addr())
		end := start
		for _, s := range wr.SGL {
			end += int(s.Length)
		}
		// A READ may see a later write unless that is fenced.
		overlaps := func(r [2]int) bool { return r[0] < end && start < r[1] }
		if wr.Op != verbs.OpRead && slices.ContainsFunc(reading, overlaps) || rnd.IntN(20) == 0 {
			wr.Flags |= verbs.SendFence
			reading = nil
		}
		if wr.Op == verbs.OpRead {
			reading = append(reading, [2]int{start, end})
		}
		if rnd.IntN(2) == 0 || id%4 == 0 || id == uint64(requests-1) {
			wr.Flags |= verbs.SendSignaled
			wc := verbs.WC{ID: id, Queue: verbs.SendQueue, Op: wr.Op, QPN: from.QP.QPN()}
			if wr.Op == verbs.OpRead || wr.Op == verbs.OpFetchAdd || wr.Op == verbs.OpCompareSwap {
				wc.ByteLen = uint32(end - start)
			}
			p.wantSent = append(p.wantSent, wc)
		}
		p.sends = append(p.sends, wr)
	}
	return p
}

// split cuts n bytes of m into three SGEs, some perhaps empty.
func split(rnd *rand.Rand, m *verbs.MR, offset, n int) []verbs.SGE {
	i := rnd.IntN(n + 1)
	j := i + rnd.IntN(n-i+1)
	return []verbs.SGE{m.SGE(offset, i), m.SGE(offset+i, j-i), m.SGE(offset+j, n-j)}
}

// add makes one request and applies it to the model.
func (p *program) add(rnd *rand.Rand, id uint64) verbs.SendWR {
	ops := []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap}
	op, n := ops[rnd.IntN(len(ops))], rnd.IntN([]int{1, 64, 1100, longestPiece}[rnd.IntN(4)])
	at := rnd.IntN(arenaSize - n)
	if op == verbs.OpFetchAdd || op == verbs.OpCompareSwap {
		n, at = 8, 8*rnd.IntN(atomicWords)
	}
	wr := verbs.SendWR{
		ID: id, Op: op, Imm: rnd.Uint32(), SGL: split(rnd, p.localMR, p.localUsed, n),
		RemoteAddr: p.arenaMR.Addr() + uint64(at), RKey: p.arenaMR.RKey(), Add: rnd.Uint64(), Swap: rnd.Uint64(),
	}
	local, remote := p.wantLocal[p.localUsed:][:n], p.wantArena[at:][:n]
	p.localUsed += n
	received := verbs.WC{ID: id, Queue: verbs.RecvQueue, Op: verbs.OpRecv, ByteLen: uint32(n), QPN: p.to.QP.QPN()}
	if op == verbs.OpSendImm || op == verbs.OpWriteImm {
		received.HasImm, received.Imm = true, wr.Imm
	}
	switch op {
	case verbs.OpSend, verbs.OpSendImm:
		p.recvs = append(p.recvs, verbs.RecvWR{ID: id, SGL: split(rnd, p.inboxMR, p.inboxUsed, n)})
		p.inboxUsed += copy(p.wantInbox[p.inboxUsed:], local)
		p.wantReceived = append(p.wantReceived, received)
	case verbs.OpWriteImm:
		received.Op = verbs.OpRecvWriteImm
		p.recvs, p.wantReceived = append(p.recvs, verbs.RecvWR{ID: id}), append(p.wantReceived, received)
		copy(remote, local)
	case verbs.OpWrite:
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
	if n <= 64 && rnd.IntN(2) == 0 {
		wr.Flags |= verbs.SendInline
	}
	return wr
}

// drive plays one end: it posts out's requests and in's receives as slots come
// free, and returns the completions of each queue. Receives are few, so that
// RNR is part of the mix.
func drive(t *testing.T, e *rig.End, out, in *program) (sent, received []verbs.WC) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	wcs := make([]verbs.WC, 8)
	posted, free, receives := 0, modelDepth, 0
	for len(sent) < len(out.wantSent) || len(received) < len(in.recvs) {
		chain := out.sends[posted:min(free, len(out.sends))]
		batch := in.recvs[receives:min(len(received)+2, len(in.recvs))]
		posted, receives = posted+len(chain), receives+len(batch)
		if !assert.NoError(t, e.QP.PostRecv(batch...)) || !assert.NoError(t, e.QP.PostSend(chain...)) {
			break
		}
		n, err := e.CQ.Wait(ctx, wcs)
		if !assert.NoError(t, err) {
			break
		}
		for _, wc := range wcs[:n] {
			if !assert.NoError(t, wc.Err()) {
				return sent, received
			}
			if wc.Queue == verbs.RecvQueue {
				received = append(received, wc)
			} else {
				sent, free = append(sent, wc), int(wc.ID)+1+modelDepth
			}
		}
	}
	return sent, received
}

// checkAgainstModel runs programs both ways on two connections that share a
// window, through the given loss and half as much of each other fault.
func checkAgainstModel(t *testing.T, net rig.Net, seed uint64, requests int, loss float64, connect func(a, b *rig.End)) {
	rnd := rand.New(rand.NewPCG(seed, 0))
	net, faults := net.Faulty(seed)
	o := rig.Options{QP: verbs.QPConfig{MaxSendWR: modelDepth, MaxInline: 64, MTU: 256 << rnd.IntN(5), ReadDepth: 1 + rnd.IntN(8)}}
	a, b := rig.NewEnd(t, net, o), rig.NewEnd(t, net, o)
	rules := []*fault.Handle{
		faults.Add(fault.Rule{Probability: loss, Do: fault.Drop()}),
		faults.Add(fault.Rule{Probability: loss / 2, Do: fault.Duplicate()}),
		faults.Add(fault.Rule{Probability: loss / 2, Do: fault.Reorder()}),
		faults.Add(fault.Rule{Probability: loss / 2, Do: fault.Corrupt()}),
	}
	var programs []*program
	for range 2 {
		a, b := a.Sibling(), b.Sibling()
		connect(a, b)
		programs = append(programs, newProgram(rnd, a, b, requests), newProgram(rnd, b, a, requests))
	}
	var wg sync.WaitGroup
	for i, out := range programs {
		in := programs[i^1]
		wg.Go(func() {
			sent, received := drive(t, out.from, out, in)
			if !assert.Equal(t, out.wantSent, sent) || !assert.Equal(t, in.wantReceived, received) {
				assert.NoError(t, out.to.Dev.Close()) // ends the other side's wait
			}
		})
	}
	wg.Wait()
	for _, p := range programs {
		p.from.Quiet()
		require.True(t, slices.Equal(p.wantLocal, p.local), "the results of READs and atomics")
		require.True(t, slices.Equal(p.wantInbox, p.inbox), "the messages received")
		require.True(t, slices.Equal(p.wantArena, p.arena), "the target's memory")
	}
	for i, h := range rules {
		assert.Positive(t, h.Hits(), "rule %d", i)
	}
	for _, name := range []string{"drop_icrc", "duplicate_request", "out_of_seq_request", "resent_pkts"} {
		assert.Positive(t, a.Counter(name)+b.Counter(name), name)
	}
}

func withConnect(a, b *rig.End) { rig.Connect(a.T, a.QP, b.QP) }

func withModify(a, b *rig.End) {
	attrA, attrB := a.Attr(b.QP.Endpoint()), b.Attr(a.QP.Endpoint())
	attrA.Timeout, attrB.Timeout, attrA.MinRNRTimer, attrB.MinRNRTimer = 10, 12, 12, 14
	a.Walk(attrA, verbs.StateRTS)
	b.Walk(attrB, verbs.StateRTS)
}

func TestRandomWorkThroughABadNetwork(t *testing.T) {
	t.Parallel()
	rig.Everywhere(t, func(t *testing.T, net rig.Net) { checkAgainstModel(t, net, 1, 100, 0.1, withConnect) })
}

func FuzzRandomWorkInVirtualTime(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		t.Log("seed", seed)
		synctest.Test(t, func(t *testing.T) { checkAgainstModel(t, rig.Sim(), seed, 200, 0.1, withConnect) })
		// Seven exact retries would now and then run out at 10%.
		synctest.Test(t, func(t *testing.T) { checkAgainstModel(t, rig.Sim(), seed, 200, 0.02, withModify) })
	})
}
