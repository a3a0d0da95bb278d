//go:build interop && linux

package interop

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// A script is a list of requests, with a model of what they do to both regions.
// The regions start out random. Each request has a range of its own, at the same
// offset in both and with a gap after it, so a stray byte shows. The atomics all
// work on the responder's first word, so one that runs twice shows too.
type script struct {
	random *rand.ChaCha8
	steps  []step

	requester, responder model
}

type model struct{ before, after []byte }

type step struct {
	request             // its RemoteAddr is an offset until the script runs
	recv    *completion // at the responder, if the request takes a receive
}

const gap = 16

func newScript() *script {
	s := &script{random: rand.NewChaCha8([32]byte{})}
	s.allot(8)
	return s
}

// allot extends both regions, and returns the offset of length new bytes.
func (s *script) allot(length int) int {
	offset := len(s.requester.before)
	for _, m := range []*model{&s.requester, &s.responder} {
		fresh := make([]byte, length+gap)
		_, _ = s.random.Read(fresh) // never fails
		m.before, m.after = append(m.before, fresh...), append(m.after, fresh...)
	}
	return offset
}

func (s *script) newStep(op verbs.Op, length int) step {
	wr := verbs.SendWR{ID: uint64(len(s.steps)), Op: op, Flags: verbs.SendSignaled}
	return step{request: request{wr, s.allot(length), length}}
}

// transfer adds a SEND, WRITE or READ.
func (s *script) transfer(op verbs.Op, length int) {
	st := s.newStep(op, length)
	st.RemoteAddr = uint64(st.offset)
	from, to := s.requester.after, s.responder.after
	if op == verbs.OpRead {
		from, to = to, from
	}
	copy(to[st.offset:][:length], from[st.offset:])

	recv := &completion{id: st.ID, op: verbs.OpRecv, byteLen: uint32(length)}
	switch op {
	case verbs.OpSend:
		st.recv = recv
	case verbs.OpWriteImm:
		recv.op = verbs.OpRecvWriteImm
		fallthrough
	case verbs.OpSendImm:
		st.Imm = uint32(s.random.Uint64())
		recv.hasImm, recv.imm = true, st.Imm
		st.recv = recv
	}
	s.steps = append(s.steps, st)
}

// atomics adds a fetch-add, a compare-swap that hits and one that misses. The
// guest has this host's byte order.
func (s *script) atomics() {
	add := func(op verbs.Op, operands func(wr *verbs.SendWR, old uint64) (result uint64)) {
		st := s.newStep(op, 8)
		old := binary.NativeEndian.Uint64(s.responder.after)
		binary.NativeEndian.PutUint64(s.requester.after[st.offset:], old)
		binary.NativeEndian.PutUint64(s.responder.after, operands(&st.SendWR, old))
		s.steps = append(s.steps, st)
	}
	s.allot(-len(s.requester.before) & 7) // rxe wants the local buffer aligned too
	add(verbs.OpFetchAdd, func(wr *verbs.SendWR, old uint64) uint64 {
		wr.Add = s.random.Uint64()
		return old + wr.Add
	})
	add(verbs.OpCompareSwap, func(wr *verbs.SendWR, old uint64) uint64 {
		wr.Compare, wr.Swap = old, s.random.Uint64()
		return wr.Swap
	})
	add(verbs.OpCompareSwap, func(wr *verbs.SendWR, old uint64) uint64 {
		wr.Compare, wr.Swap = old^1, s.random.Uint64()
		return old
	})
}

// everything adds each kind of transfer at each length, with atomics between.
func (s *script) everything(lengths ...int) *script {
	for _, length := range lengths {
		for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead, verbs.OpSendImm, verbs.OpWriteImm} {
			s.transfer(op, length)
		}
		s.atomics()
	}
	return s
}

// prepare connects a pair, fills its regions, and aims the requests at it.
func (s *script) prepare(t *testing.T, with setup) (pair, []step) {
	p := with.connect(t, len(s.requester.before))
	p.requester.store(0, s.requester.before)
	p.responder.store(0, s.responder.before)
	steps, target := slices.Clone(s.steps), p.responder.region()
	for i := range steps {
		steps[i].RemoteAddr += target.addr
		steps[i].RKey = target.rkey
	}
	return p, steps
}

// run posts the script in chains of the given length, each signalling its last
// request and every third, and checks all completions and both regions.
func (s *script) run(t *testing.T, with setup, chainLength int) pair {
	p, steps := s.prepare(t, with)
	for chain := range slices.Chunk(steps, chainLength) {
		for i := range len(chain) - 1 {
			if i%3 != 0 {
				chain[i].Flags &^= verbs.SendSignaled
			}
		}
		p.postRecvs(chain)
		p.postSends(chain)
		p.requireCompletions(t, chain)
	}
	p.requireMemory(t, s.requester.after, s.responder.after)
	return p
}

func (p pair) postRecvs(steps []step) {
	for _, st := range steps {
		switch {
		case st.recv == nil:
		case st.Op == verbs.OpWriteImm: // the gap, which must stay as it is
			p.responder.postRecv(st.ID, st.offset+st.length, gap)
		default:
			p.responder.postRecv(st.ID, st.offset, st.length+gap)
		}
	}
}

func (p pair) postSends(steps []step) {
	chain := make([]request, len(steps))
	for i, st := range steps {
		chain[i] = st.request
	}
	p.requester.postSend(chain...)
}

// requireCompletions requires those of steps, in order, and no more.
func (p pair) requireCompletions(t *testing.T, steps []step) {
	t.Helper()
	for _, st := range steps {
		if st.Flags&verbs.SendSignaled == 0 {
			continue
		}
		got := p.requester.wait()
		got.op = plain(got.op)
		require.Equal(t, completion{id: st.ID, op: plain(st.Op)}, got, "requester, %v of %d bytes", st.Op, st.length)
	}
	for _, st := range steps {
		if st.recv != nil {
			require.Equal(t, *st.recv, p.responder.wait(), "responder, %v of %d bytes", st.Op, st.length)
		}
	}
	require.True(t, p.requester.idle(), "the requester has a completion too many")
	require.True(t, p.responder.idle(), "the responder has a completion too many")
}

// plain returns op as libibverbs reports it to the requester.
func plain(op verbs.Op) verbs.Op {
	switch op {
	case verbs.OpSendImm, verbs.OpSendInv:
		return verbs.OpSend
	case verbs.OpWriteImm:
		return verbs.OpWrite
	}
	return op
}

func (p pair) requireMemory(t *testing.T, requester, responder []byte) {
	t.Helper()
	requireBytes(t, "requester", requester, p.requester.load(0, len(requester)))
	requireBytes(t, "responder", responder, p.responder.load(0, len(responder)))
}

// requireBytes shows the first difference, where Equal would show megabytes.
func requireBytes(t *testing.T, whose string, want, got []byte) {
	t.Helper()
	for i := range want {
		if want[i] != got[i] {
			end := min(i+32, len(want))
			require.Equal(t, want[i:end], got[i:end], "the %s's memory from offset %d", whose, i)
		}
	}
}
