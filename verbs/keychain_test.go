package verbs_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// Key operations that run while earlier requests are outstanding.

// chains posts, n times over, a registration of m for the next 8 bytes of a's buffer,
// a SEND of those into the same place at b, and an invalidation.
func chains(a, b *rig.End, m *verbs.MR, n int) {
	key := m.LKey()
	for i := range n {
		key = key.Next()
		b.Recv(uint64(i), b.MR.SGE(8*i, 8))
		must(m.Map([][]byte{a.Buf[8*i:][:8]}, iova, 4096))
		wrs := []verbs.SendWR{register(0, m, key), {Op: verbs.OpSend, SGL: []verbs.SGE{{Addr: iova, Length: 8, LKey: key}}}, invalidate(1, key)}
		wrs[0].Flags = 0
		if i < n-1 {
			wrs[2].Flags = 0
		}
		a.Post(wrs...)
	}
}

var deepQueues = rig.Options{CQDepth: 1024, QP: verbs.QPConfig{MaxSendWR: 2048, MaxRecvWR: 1024}}

func TestChainsOfKeyOperationsShareRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 100 * time.Microsecond
		net, faults := rig.Sim().Faulty(1)
		faults.Add(fault.Rule{Do: fault.Delay(roundTrip / 2)})
		a, b := rig.NewPair(t, net, deepQueues)
		start := time.Now()
		chains(a, b, mapped(a, nil), 128)
		a.Done(1)
		assert.LessOrEqual(t, time.Since(start), 3*roundTrip)
		assert.Equal(t, a.Buf[:8*128], b.Buf[:8*128])
	})
}

// After 256 chains the key has come round, and names other bytes.
func TestResentRequestKeepsItsRegion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, faults := rig.Sim().Faulty(1)
		a, b := rig.NewPair(t, net, deepQueues)
		for range 200 { // opens the window
			run(a, a.WR(0, verbs.OpWrite, len(a.Buf), b))
		}
		clear(b.Buf)
		cut := faults.Add(fault.Rule{Do: fault.Drop()})
		chains(a, b, mapped(a, nil), 257)
		a.Quiet()
		require.GreaterOrEqual(t, cut.Hits(), 257, "every chain has run")
		cut.Remove()
		a.Done(1)
		assert.Equal(t, a.Buf[:8*257], b.Buf[:8*257])
	})
}

func TestOnlyItsOwnInvalidationSparesAnEarlierRequest(t *testing.T) {
	for name, end := range map[string]func(a *rig.End, m *verbs.MR){
		"deregistration": func(a *rig.End, m *verbs.MR) {
			a.Post(invalidate(3, m.LKey()))
			require.NoError(a.T, m.Close())
		},
		"another QP's invalidation": func(a *rig.End, m *verbs.MR) {
			other := a.Sibling()
			rig.Connect(a.T, other.QP, a.NewQP())
			run(other, invalidate(3, m.LKey()))
		},
	} {
		for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
			t.Run(name+"/"+op.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					net, faults := rig.Sim().Faulty(1)
					a, b := rig.NewPair(t, net, rig.Options{})
					m := mapped(a, a.Buf[:8])
					run(a, register(1, m, m.LKey()))
					faults.Add(fault.Rule{Count: 1, Do: fault.Drop()})
					wr := a.WR(2, op, 8, b)
					wr.SGL = []verbs.SGE{m.SGE(0, 8)}
					a.Post(wr)
					end(a, m)
					assert.ErrorIs(t, a.Expect(2, verbs.StatusLocalProtection).Err(), verbs.ErrStaleKey)
					assert.NotEqual(t, a.Buf[:8], b.Buf[:8])
				})
			})
		}
	}
}

func TestFailedKeyOperationCompletesInItsPlace(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, deferred)
		m := mapped(a, a.Buf)
		key := m.LKey()
		a.Post(a.WR(1, verbs.OpSend, 0, b), register(2, m, key), register(3, m, key.Next()), invalidate(4, key))
		a.Await("rcvd_rnr_err", 2)
		b.Recv(0)
		a.Done(1)
		a.Done(2)
		a.Expect(3, verbs.StatusLocalOperation)
		a.Expect(4, verbs.StatusFlushed)
		assertState(t, key, true, m.KeyState)
	})
}
