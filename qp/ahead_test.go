package qp_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// A space stands for another process. Its bytes from end on are unmapped.
type space struct {
	bytes []byte
	end   int
	calls int

	afterWrite func() // follows WritePieces, if set
}

var errUnmapped = errors.New("the memory is unmapped")

func (s *space) copy(b []byte, offset int64, write bool) (int, error) {
	mapped := s.bytes[min(int(offset), s.end):s.end]
	if write {
		copy(mapped, b)
	} else {
		copy(b, mapped)
	}
	if len(mapped) < len(b) {
		return len(mapped), errUnmapped
	}
	return len(b), nil
}

func (s *space) copyPieces(pieces []mr.Piece, write bool) int {
	s.calls++
	for i, p := range pieces {
		if _, err := s.copy(p.Data, p.Offset, write); err != nil {
			return i
		}
	}
	return len(pieces)
}

func (s *space) ReadAt(b []byte, offset int64) (int, error) {
	s.calls++
	return s.copy(b, offset, false)
}

func (s *space) WriteAt(b []byte, offset int64) (int, error) {
	s.calls++
	return s.copy(b, offset, true)
}

func (s *space) Space() mr.Space                  { return s }
func (s *space) ReadPieces(pieces []mr.Piece) int { return s.copyPieces(pieces, false) }

func (s *space) WritePieces(pieces []mr.Piece) int {
	if s.afterWrite != nil {
		defer s.afterWrite()
	}
	return s.copyPieces(pieces, true)
}

// A process is a device whose one region is a space, at the same addresses.
type process struct {
	*rig.End
	space
	region *verbs.MR
	post   func(...verbs.RecvWR) error
	to     verbs.Dest
}

const spaceSize, processCQDepth = 128 << 10, 4096

// newProcesses returns two whose QPs can send to each other.
func newProcesses(t *testing.T, n rig.Net, typ verbs.QPType, shared bool) (both [2]*process) {
	const qkey = 7
	for i := range both {
		n.Addr = fmt.Sprintf("10.0.0.%d:4791", i+1)
		p := &process{space: space{bytes: make([]byte, spaceSize), end: spaceSize}}
		p.End = rig.NewEnd(t, n, rig.Options{DeferKeyErrors: true, CQDepth: processCQDepth, QP: verbs.QPConfig{Type: typ}})
		rig.Fill(p.bytes, uint64(i))
		var err error
		p.region, err = p.PD.RegMemory(&p.space, 0, spaceSize, 0, rig.AllAccess)
		require.NoError(t, err)
		p.post, both[i] = p.QP.PostRecv, p
		if shared {
			p.Config.SRQ, err = p.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 64, MaxSGE: 2})
			require.NoError(t, err)
			p.Config.MaxRecvWR, p.Config.MaxRecvSGE = 0, 0
			p.QP, p.post = p.NewQP(), p.Config.SRQ.PostRecv
		}
	}
	if typ != verbs.UD {
		rig.Connect(t, both[0].QP, both[1].QP)
		return both
	}
	for i, p := range both {
		for state, mask := range []verbs.AttrMask{verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrQKey, 0, verbs.AttrSendPSN} {
			require.NoError(t, p.QP.Modify(verbs.QPAttr{State: verbs.StateInit + verbs.State(state), Port: 1, QKey: qkey}, verbs.AttrState|mask))
		}
		ah, err := p.PD.CreateAH(both[1-i].Dev.Addr())
		require.NoError(t, err)
		p.to = verbs.Dest{AH: ah, QPN: both[1-i].QP.QPN(), QKey: qkey}
	}
	return both
}

func (p *process) sge(addr uint64, n uint32) verbs.SGE {
	return verbs.SGE{Addr: addr, Length: n, LKey: p.region.LKey()}
}

// runBetweenProcesses has one send the other chains of a seed's requests. Now and then a key is bad, a receive
// is late or short, or memory is unmapped.
func runBetweenProcesses(t *testing.T, seed uint64, lookAhead bool) (o outcome, calls int) {
	random := rand.New(rand.NewPCG(seed, 0))
	faults := fault.New(sim.New(&sim.Config{Seed: seed}), &fault.Config{Seed: seed})
	faults.Add(fault.Loss(float64(random.IntN(2)) * 0.03))
	typ := []verbs.QPType{verbs.RC, verbs.RC, verbs.UC, verbs.UD}[seed%4]
	both := newProcesses(t, rig.Net{Network: faults}, typ, random.IntN(2) == 0)
	a, b := both[0], both[1]
	for _, p := range both {
		p.end -= 4096
		if !lookAhead {
			p.Dev.ConnectionManager().Device().NeverPredict()
		}
	}
	rarely := func() bool { return random.IntN(500) == 0 }
	somewhere := func() uint64 {
		if rarely() {
			return spaceSize - 10_000
		}
		return 8 * random.Uint64N(spaceSize/16)
	}
	list := func(p *process, n uint32) []verbs.SGE {
		first := n >> random.IntN(2)
		sgl := []verbs.SGE{p.sge(somewhere(), first), p.sge(somewhere(), n-first)}
		if rarely() {
			sgl[0].LKey++
		}
		return sgl
	}
	ops := []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead, verbs.OpRead, verbs.OpFetchAdd}
	lengths := []uint32{0, 1, 64, 64, 1000, 4096, 4097, 9000}
	switch typ {
	case verbs.UC:
		ops = ops[:4]
	case verbs.UD:
		ops, lengths = ops[:2], lengths[:5]
	}
	note := func(what ...any) { o.completions = append(o.completions, fmt.Sprint(what...)) }
	wcs := make([]verbs.WC, processCQDepth)
	for round := range uint64(20) {
		wrs := make([]verbs.SendWR, 1+random.IntN(12))
		for i := range wrs {
			wr := verbs.SendWR{ID: round<<8 | uint64(i), Op: ops[random.IntN(len(ops))], Flags: verbs.SendSignaled, Add: 3, To: a.to}
			n, room := lengths[random.IntN(len(lengths))], uint32(9000)
			if wr.Op == verbs.OpFetchAdd {
				n = 8
			}
			wr.SGL, wr.RemoteAddr, wr.RKey = list(a, n), somewhere(), b.region.RKey()
			if rarely() {
				wr.RKey++
			} else if rarely() {
				room = 50
			} else if random.IntN(10) == 0 {
				wr.Flags |= verbs.SendFence
			}
			wrs[i] = wr
			if random.IntN(len(ops)+1) < 3 {
				note(b.post(verbs.RecvWR{ID: wr.ID, SGL: list(b, room)}))
			}
		}
		note(a.QP.PostSend(wrs...))
		time.Sleep(50 * time.Millisecond)
		synctest.Wait()
		for _, p := range both {
			n, err := p.CQ.Poll(wcs)
			require.NoError(t, err)
			for _, wc := range wcs[:n] {
				note(round, wc.ID, wc.Status, wc.Op, wc.ByteLen)
			}
		}
	}
	for i, p := range both {
		p.Dev.Link().Inspect(func() { o.memory[i], calls = append([]byte(nil), p.bytes...), calls+p.calls })
		o.counters[i] = p.Dev.Counters()
	}
	return o, calls
}

func TestLookingAheadChangesNothing(t *testing.T) {
	saved := 0
	for seed := range uint64(200) {
		var alone, together outcome
		var before, after int
		synctest.Test(t, func(t *testing.T) { alone, before = runBetweenProcesses(t, seed, false) })
		synctest.Test(t, func(t *testing.T) { together, after = runBetweenProcesses(t, seed, true) })
		require.Equal(t, alone.completions, together.completions, "seed %d", seed)
		require.Equal(t, alone.counters, together.counters, "seed %d", seed)
		require.True(t, assert.ObjectsAreEqual(alone.memory, together.memory), "seed %d: the memory differs", seed)
		saved += before - after
	}
	assert.Positive(t, saved)
}

func TestAChainIsCopiedInOneCallOnEachSide(t *testing.T) {
	for _, c := range []struct {
		typ    verbs.QPType
		op     verbs.Op
		shared bool
	}{
		{verbs.RC, verbs.OpWrite, false}, {verbs.RC, verbs.OpRead, false}, {verbs.RC, verbs.OpSend, false}, {verbs.RC, verbs.OpSend, true},
		{verbs.UC, verbs.OpWriteImm, false}, {verbs.UD, verbs.OpSend, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			both := newProcesses(t, rig.Sim(), c.typ, c.shared)
			a, b := both[0], both[1]
			wrs := make([]verbs.SendWR, 4)
			for i := range wrs {
				addr := uint64(i) << 10
				wrs[i] = verbs.SendWR{Op: c.op, SGL: []verbs.SGE{a.sge(addr, 64)}, RemoteAddr: addr, RKey: b.region.RKey(), To: a.to}
				require.NoError(t, b.post(verbs.RecvWR{SGL: []verbs.SGE{b.sge(addr, 200)}}))
			}
			require.NoError(t, a.QP.PostSend(wrs...))
			synctest.Wait()
			assert.Equal(t, [2]int{1, 1}, [2]int{a.calls, b.calls}, "%v", c)
			assert.Contains(t, string(b.bytes[3<<10:][:200]), string(a.bytes[3<<10:][:64]), "%v", c)
		})
	}
}

// write returns a WRITE of 64 bytes to the same address of the peer.
func (p *process) write(to *process, addr uint64) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.SendSignaled, SGL: []verbs.SGE{p.sge(addr, 64)}, RemoteAddr: addr, RKey: to.region.RKey()}
}

func TestNothingIsStoredBehindAnOverrun(t *testing.T) {
	const depth, flag = 2, 1024
	for _, typ := range []verbs.QPType{verbs.RC, verbs.UC} {
		synctest.Test(t, func(t *testing.T) {
			both := newProcesses(t, rig.Sim(), typ, false)
			a, b := both[0], both[1]
			require.NoError(t, b.CQ.Resize(depth))
			var wrs []verbs.SendWR
			for range depth + 1 {
				wrs = append(wrs, verbs.SendWR{Op: verbs.OpSend, SGL: []verbs.SGE{a.sge(0, 64)}})
				require.NoError(t, b.post(verbs.RecvWR{SGL: []verbs.SGE{b.sge(0, 64)}}))
			}
			before := string(b.bytes[flag:][:64])
			require.NoError(t, a.QP.PostSend(append(wrs, a.write(b, flag))...))
			synctest.Wait()
			require.Equal(t, verbs.StateError, b.QP.State(), "%v", typ)
			assert.True(t, before == string(b.bytes[flag:][:64]), "%v: the WRITE has landed", typ)
		})
	}
}

func TestAWriteThatHasLandedSurvivesTheEndOfItsKey(t *testing.T) {
	both := newProcesses(t, rig.Sim(), verbs.RC, false)
	a, b := both[0], both[1]
	key, closed := b.region.LKey(), make(chan error, 1)
	b.afterWrite = func() { // Close ends the key at once, and then waits for the batch
		go func() { closed <- b.region.Close() }()
		for err := error(nil); err == nil; runtime.Gosched() {
			_, err = b.QP.Protocol().View().Check(key, 0, 0, 1)
		}
	}
	require.NoError(t, a.QP.PostSend(a.write(b, 0), a.write(b, 1024)))
	require.NoError(t, <-closed)
	require.Equal(t, a.bytes[1024:][:64], b.bytes[1024:][:64])
	for wcs, left := make([]verbs.WC, 1), 2; left > 0; {
		n, err := a.CQ.Poll(wcs)
		require.NoError(t, err)
		require.Equal(t, verbs.StatusSuccess, wcs[0].Status)
		left -= n
	}
}
