package verbs_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// sharing returns two senders, and their receivers on an SRQ in a PD of its own,
// with a region of that PD.
func sharing(t *testing.T, net rig.Net, o rig.Options, attr verbs.SRQConfig) (from, to [2]*rig.End, srq *verbs.SRQ, m *verbs.MR) {
	a, b := rig.NewEnd(t, net, o), rig.NewEnd(t, net, o)
	pd := b.NewPD()
	srq, m = must(pd.CreateSRQ(attr)), must(pd.RegMR(b.Buf, verbs.AccessLocalWrite))
	b.Config.SRQ = srq
	for i := range from {
		from[i], to[i] = a.Sibling(), b.Sibling()
		if o.QP.Type == verbs.UD {
			require.NoError(t, from[i].QP.Ready())
			require.NoError(t, to[i].QP.Ready())
		} else {
			rig.Connect(t, from[i].QP, to[i].QP)
		}
	}
	return from, to, srq, m
}

func slot(m *verbs.MR, id uint64) verbs.RecvWR {
	return verbs.RecvWR{ID: id, SGL: []verbs.SGE{m.SGE(10000*int(id), 10000)}}
}

func TestSRQServesEveryType(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		for typ, header := range map[verbs.QPType]int{verbs.RC: 0, verbs.UC: 0, verbs.UD: verbs.GRHSize} {
			from, to, srq, m := sharing(t, net, rig.Options{QP: verbs.QPConfig{Type: typ}}, verbs.SRQConfig{MaxWR: 2})
			for round := range 3 {
				require.NoError(t, srq.PostRecv(slot(m, 0), slot(m, 1)))
				for id := range uint64(2) {
					i := (int(id) + round) % 2
					run(from[i], datagram(from[i], 0, 3000, to[i].QP.Endpoint().Dest()))
					to[i].Await("rdma_recvs", uint64(2*round)+id+1)
					if id == 0 {
						requirePostError(t, srq.PostRecv(slot(m, 2)), 0, verbs.ErrQueueFull)
					}
					assert.Equal(t, to[i].QP.QPN(), to[i].Done(id).QPN)
					assert.Equal(t, from[i].Buf[:3000], to[i].Buf[10000*int(id)+header:][:3000])
				}
			}
			requirePostError(t, to[0].QP.PostRecv(verbs.RecvWR{}), 0, verbs.ErrInvalid)
			requirePostError(t, srq.PostRecv(verbs.RecvWR{SGL: make([]verbs.SGE, 2)}), 0, verbs.ErrLimit)
			assert.ErrorContains(t, srq.Close(), "SRQ 1 is in use by "+to[0].QP.String())
		}
	})
}

func TestSRQBuffersAreInItsOwnPD(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		from, to, srq, _ := sharing(t, net, rig.Options{}, verbs.SRQConfig{MaxWR: 1})
		require.NoError(t, srq.PostRecv(slot(to[0].MR, 0)))
		fails(from[0], from[0].WR(0, verbs.OpSend, 1, to[0]), verbs.StatusRemoteOperation)
		assert.ErrorIs(t, to[0].Expect(0, verbs.StatusLocalProtection).Err(), verbs.ErrWrongPD)
	})
}

func TestSRQLimitFiresOnce(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		from, to, srq, m := sharing(t, net, rig.Options{}, verbs.SRQConfig{MaxWR: 4, Limit: 3})
		require.NoError(t, srq.PostRecv(slot(m, 0), slot(m, 1), slot(m, 2), slot(m, 3)))
		take := func(id uint64) {
			run(from[0], from[0].WR(0, verbs.OpSend, 0, to[0]))
			to[0].Done(id)
		}
		take(0)
		to[0].NoEvent()
		assert.Equal(t, verbs.SRQConfig{MaxWR: 4, MaxSGE: 1, Limit: 3}, must(srq.Query()))
		take(1)
		assert.Same(t, srq, to[0].Event(verbs.EventSRQLimitReached).SRQ)
		assert.Zero(t, must(srq.Query()).Limit)
		take(2)
		to[0].NoEvent()
		assert.ErrorIs(t, srq.SetLimit(5), verbs.ErrInvalid)
		require.NoError(t, srq.SetLimit(1))
		take(3)
		to[0].Event(verbs.EventSRQLimitReached)
	})
}

func TestQPHoldsItsReceiveInMidMessage(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, plain rig.Net) {
		for _, end := range []verbs.State{verbs.StateRTS, verbs.StateError, verbs.StateReset} {
			net, faults := plain.Faulty(1)
			from, to, srq, m := sharing(t, net, rig.Options{}, verbs.SRQConfig{MaxWR: 3})
			require.NoError(t, srq.PostRecv(slot(m, 0), slot(m, 1), slot(m, 2)))
			stall := faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Send}, Skip: 1, Do: fault.Drop()})
			from[0].Post(from[0].WR(5, verbs.OpSend, 9000, to[0]))
			to[0].Await("rcvd_pkts", 1)
			run(from[1], from[1].WR(6, verbs.OpWriteImm, 0, to[1]))
			to[1].Done(1)

			to[0].Move(end)
			stall.Remove()
			switch end {
			case verbs.StateRTS:
				assert.EqualValues(t, 9000, to[0].Done(0).ByteLen)
			case verbs.StateError:
				assert.Same(t, to[0].QP, to[0].Event(verbs.EventLastWQEReached).QP)
				to[0].Expect(0, verbs.StatusFlushed)
				to[0].Move(verbs.StateError)
			case verbs.StateReset:
				assert.ErrorContains(t, to[0].Expect(0, verbs.StatusFlushed).Err(), "was moved to RESET")
			}
			to[0].Quiet()
			to[0].NoEvent()
			requirePostError(t, srq.PostRecv(slot(m, 3), slot(m, 4), slot(m, 5)), 2, verbs.ErrQueueFull)
			run(from[1], from[1].WR(7, verbs.OpSend, 0, to[1]))
			to[1].Done(2)
		}
	})
}

func TestAReceiveFromAnSRQOutlivesItsQP(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		from, to, srq, m := sharing(t, net, rig.Options{}, verbs.SRQConfig{MaxWR: 1})
		for i := range to {
			require.NoError(t, srq.PostRecv(slot(m, 0)))
			run(from[i], from[i].WR(0, verbs.OpSend, 3, to[i]))
			if i == 0 {
				to[i].Move(verbs.StateReset)
			}
			require.NoError(t, to[i].QP.Close())
			assert.Equal(t, 1, srq.Len())
			assert.EqualValues(t, 3, to[i].Done(0).ByteLen)
			assert.Zero(t, srq.Len())
		}
		require.NoError(t, srq.Close())
		_, err := srq.Query()
		for _, err := range []error{err, srq.PostRecv(slot(m, 0)), srq.SetLimit(0)} {
			assert.ErrorIs(t, err, verbs.ErrClosed)
		}
	})
}

func TestOverrunDoesNotLeakSRQSlots(t *testing.T) {
	from, to, srq, m := sharing(t, rig.Sim(), rig.Options{}, verbs.SRQConfig{MaxWR: 2})
	require.NoError(t, to[0].CQ.Resize(1))
	require.NoError(t, srq.PostRecv(slot(m, 0), slot(m, 1)))
	run(from[0], from[0].WR(0, verbs.OpSend, 0, to[0]))
	from[0].Post(from[0].WR(1, verbs.OpSend, 0, to[0]))
	from[0].Expect(1, verbs.StatusRemoteOperation)
	requirePostError(t, srq.PostRecv(slot(m, 0), slot(m, 1)), 1, verbs.ErrQueueFull)
}

func TestClosingAQPFlushesTheReceiveThatItIsFilling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, faults := rig.Sim().Faulty(1)
		from, to, srq, m := sharing(t, net, rig.Options{QP: verbs.QPConfig{MTU: verbs.MTU256}}, verbs.SRQConfig{MaxWR: 1})
		require.NoError(t, srq.PostRecv(verbs.RecvWR{ID: 7, SGL: []verbs.SGE{m.SGE(0, 300)}}))
		faults.Add(fault.Rule{Match: fault.Match{From: from[0].Dev.Addr()}, Skip: 1, Do: fault.Drop()})
		from[0].Post(from[0].WR(0, verbs.OpSend, 300, to[0]))
		to[0].Quiet()
		require.NoError(t, to[0].QP.Close())
		assert.ErrorIs(t, to[0].Expect(7, verbs.StatusFlushed).Err(), verbs.ErrClosed)
		assert.Zero(t, srq.Len())
	})
}
