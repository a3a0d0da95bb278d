package fault_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

func TestEachActionShowsInThePeersCounters(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, plain rig.Net) {
		for do, counter := range map[fault.Action]string{
			fault.Drop(): "out_of_seq_request", fault.Duplicate(): "duplicate_request",
			fault.Reorder(): "out_of_seq_request", fault.Corrupt(): "drop_icrc",
		} {
			// The rules may wrap the sender, the receiver or both.
			for _, wrapped := range [][2]bool{{true, true}, {true, false}, {false, true}} {
				net, faults := plain.Faulty(1)
				nets := map[bool]rig.Net{true: net, false: plain}
				a, b := rig.NewEnd(t, nets[wrapped[0]], rig.Options{}), rig.NewEnd(t, nets[wrapped[1]], rig.Options{})
				rig.Connect(t, a.QP, b.QP)
				h := faults.Add(fault.Rule{Match: fault.Match{From: a.Dev.Addr(), Kind: fault.Write}, Skip: 2, Count: 1, Do: do})
				a.Post(a.WR(1, verbs.OpWrite, len(a.Buf), b))
				a.Done(1)
				assert.Equal(t, a.Buf, b.Buf)
				assert.Equal(t, 1, h.Hits())
				assert.Positive(t, b.Counter(counter), "%s %v", counter, wrapped)
			}
		}
	})
}

func TestMatchAndRemove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, faults := rig.Sim().Faulty(1)
		a, b := rig.NewPair(t, net, rig.Options{})
		count := func(m fault.Match) *fault.Handle { return faults.Add(fault.Rule{Match: m}) }
		want := map[*fault.Handle]int{
			count(fault.Match{}):                                                   7,
			count(fault.Match{From: a.Dev.Addr()}):                                 4,
			count(fault.Match{To: a.Dev.Addr()}):                                   3,
			count(fault.Match{To: netip.AddrPortFrom(a.Dev.Addr().Addr(), 0)}):     7,
			count(fault.Match{To: netip.MustParseAddrPort("10.9.9.9:0")}):          0,
			count(fault.Match{Kind: fault.Read | fault.ReadResponse}):              3,
			count(fault.Match{Kind: fault.Ack, From: a.Dev.Addr()}):                0,
			faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Write}, Skip: 1}): 2,
		}
		for range 2 {
			a.Post(a.WR(1, verbs.OpWrite, 9000, b))
			a.Done(1)
			a.Post(a.WR(2, verbs.OpRead, 5000, b))
			a.Done(2)
			for h, hits := range want {
				assert.Equal(t, hits, h.Hits())
				h.Remove()
			}
		}
	})
}

func TestHeldPacketIsCopiedAndNotKeptForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, faults := rig.Sim().Faulty(1)
		a, b := rig.NewPair(t, net, rig.Options{})
		faults.Add(fault.Rule{Count: 1, Do: fault.Reorder()})
		start, want := time.Now(), a.Buf[0]
		a.Post(a.WR(1, verbs.OpWrite, 1, b))
		a.MR.Do(func() { a.Buf[0]++ })
		a.Done(1)
		assert.Equal(t, time.Millisecond, time.Since(start))
		assert.Equal(t, want, b.Buf[0])
	})
}

func TestSeedDecidesTheRun(t *testing.T) {
	type outcome struct {
		counters map[string]uint64
		elapsed  time.Duration
	}
	run := func(seed uint64) (o outcome) {
		synctest.Test(t, func(t *testing.T) {
			net, faults := rig.Sim().Faulty(seed)
			a, b := rig.NewPair(t, net, rig.Options{})
			seen, lost := faults.Add(fault.Rule{}), faults.Add(fault.Rule{Probability: 0.2, Do: fault.Drop()})
			start := time.Now()
			for range 100 {
				a.Post(a.WR(1, verbs.OpWrite, 30000, b))
				a.Done(1)
			}
			assert.InDelta(t, 0.2, float64(lost.Hits())/float64(seen.Hits()), 0.04)
			o = outcome{b.Dev.Counters(), time.Since(start)}
		})
		return o
	}
	assert.Equal(t, run(1), run(1))
	assert.NotEqual(t, run(1), run(2))
}

func TestWrappingNothing(t *testing.T) {
	_, err := verbs.Open("10.0.0.1", &verbs.Config{Network: fault.New(nil, 0)})
	require.ErrorIs(t, err, verbs.ErrInvalid)
}
