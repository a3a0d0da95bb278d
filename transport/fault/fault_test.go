package fault_test

import (
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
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
				// A sender that is paused for a millisecond lets a held packet go in order.
				for try := 0; try == 0 || do == fault.Reorder() && b.Counter(counter) == 0 && try < 20; try++ {
					h := faults.Add(fault.Rule{Match: fault.Match{From: a.Dev.Addr(), Kind: fault.Write}, Skip: 2, Count: 1, Do: do})
					a.Post(a.WR(1, verbs.OpWrite, len(a.Buf), b))
					a.Done(1)
					assert.Equal(t, a.Buf, b.Buf)
					assert.Equal(t, 1, h.Hits())
				}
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

func TestMatchByQPKindAndFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := verbstest.NewPair(t, nil)
		count := func(m fault.Match) *fault.Handle { return a.Net.Faults.Add(fault.Rule{Match: m}) }
		want := map[*fault.Handle]int{
			count(fault.Match{DestQP: uint32(b.QP.QPN())}):                                          4,
			count(fault.Match{DestQP: uint32(a.QP.QPN())}):                                          2,
			count(fault.Match{Kind: fault.Nak}):                                                     1,
			count(fault.Match{Kind: fault.Ack}):                                                     2,
			count(fault.Match{Kind: ^fault.CM}):                                                     6,
			count(fault.Match{Kind: fault.CM}):                                                      0,
			count(fault.Match{From: b.Dev.Addr(), To: a.Dev.Addr(), BothWays: true}):                6,
			count(fault.Match{Func: func(_ wire.Flow, p wire.Packet) bool { return p.Op.First() }}): 4,
		}
		a.Post(a.WR(1, verbs.OpWrite, 9000, b))
		a.Done(1)
		a.Post(a.WR(2, verbs.OpSend, 0, b))
		for h, hits := range want {
			assert.Equal(t, hits, h.Hits())
		}
	})
}

// arrivals sends datagrams of 1000 bytes of UDP payload at once, and returns which
// arrive when.
func arrivals(t *testing.T, n int, rules ...fault.Rule) (order []int, times []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		net := verbstest.NewNet(t, nil)
		to := net.NewPeer(verbs.Endpoint{})
		from := net.NewPeer(to.Endpoint())
		for _, r := range rules {
			net.Faults.Add(r)
		}
		start, passed := time.Now(), net.Faults.Add(fault.Rule{})
		for i := range n {
			from.Send(wire.Packet{Op: wire.SendOnly, PSN: wire.NewPSN(uint32(i)), Payload: make([]byte, 984)})
		}
		for range passed.Hits() {
			order, times = append(order, int(to.Next().PSN.Uint32())), append(times, time.Since(start))
		}
		to.ExpectSilence("the rest are lost", time.Hour)
	})
	return order, times
}

func TestDelaysAddUpAndKeepTheOrder(t *testing.T) {
	order, times := arrivals(t, 4, fault.Rule{Do: fault.Delay(time.Second)}, fault.Rule{Skip: 1, Count: 1, Do: fault.Drop()},
		fault.Rule{Skip: 2, Do: fault.Delay(30 * time.Second)}, fault.Rule{Do: fault.Delay(0)})
	assert.Equal(t, []int{0, 2, 3}, order)
	assert.Equal(t, []time.Duration{time.Second, time.Second, 31 * time.Second}, times)
}

func TestJitter(t *testing.T) {
	order, times := arrivals(t, 200, fault.Rule{Do: fault.Jitter(time.Second, 2*time.Second)})
	assert.False(t, slices.IsSorted(order))
	assert.InDelta(t, 1.05, times[0].Seconds(), 0.05)
	assert.InDelta(t, 1.5, times[100].Seconds(), 0.15)
	assert.InDelta(t, 1.95, times[199].Seconds(), 0.05)
}

func TestRateLimit(t *testing.T) {
	order, times := arrivals(t, 10, fault.Rule{Do: fault.RateLimit(1000, 2000)})
	assert.Equal(t, []int{0, 1, 2}, order)
	assert.Equal(t, []time.Duration{time.Second, 2 * time.Second, 3 * time.Second}, times)
	order, _ = arrivals(t, 10, fault.Rule{Do: fault.RateLimit(1000, 0)})
	assert.Equal(t, []int{0}, order)
}

func TestEveryActionOnEveryNetwork(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, plain rig.Net) {
		net, faults := plain.Faulty(1)
		a, b := rig.NewEnd(t, net, rig.Options{}), rig.NewEnd(t, plain, rig.Options{}) // as with a Linux peer
		rig.Connect(t, a.QP, b.QP)
		var rules []*fault.Handle
		for _, do := range []fault.Action{fault.Duplicate(), fault.Corrupt(), fault.Reorder(), fault.Jitter(0, time.Millisecond), fault.RateLimit(1e7, 1e4)} {
			rules = append(rules, faults.Add(fault.Rule{Probability: 0.1, Do: do}))
		}
		for i := 0; slices.ContainsFunc(rules, func(h *fault.Handle) bool { return h.Hits() < 5 }); i++ {
			b.MR.Do(func() { rig.Fill(b.Buf, uint64(i)) })
			a.Post(a.WR(1, []verbs.Op{verbs.OpRead, verbs.OpWrite}[i%2], 20000, b))
			a.Done(1)
			require.Equal(t, a.Buf[:20000], b.Buf[:20000])
		}
	})
}

func TestPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net := verbstest.NewNet(t, &verbstest.Config{QP: verbs.QPConfig{Type: verbs.UD}})
		ends := []*verbstest.End{net.NewEnd(), net.NewEnd(), net.NewEnd()}
		ends[0].Connect(ends[1])
		ends[0].Connect(ends[2])
		a, b := ends[0].Dev.Addr(), ends[1].Dev.Addr()
		for want, rule := range map[string]fault.Rule{
			"ab ba ":       fault.Partition(a, b),
			"ba ":          fault.OneWayPartition(b, a),
			"ab ac ba ca ": fault.Partition(a, netip.AddrPort{}),
		} {
			h, cut := net.Faults.Add(rule), ""
			for i, from := range ends {
				for j, to := range ends {
					before := to.Dev.Counters()["rcvd_pkts"]
					from.Post(from.WR(1, verbs.OpSend, 0, to))
					from.Done(1)
					if to.Dev.Counters()["rcvd_pkts"] == before && i != j {
						cut += string([]byte{"abc"[i], "abc"[j], ' '})
					}
				}
			}
			assert.Equal(t, want, cut)
			h.Remove()
		}
	})
}

func TestPort4791MatchesAForeignSenderOnAnyPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain := rig.Sim()
		net, faults := plain.Faulty(1)
		e := rig.NewEnd(t, net, rig.Options{})
		h := faults.Add(fault.Rule{Match: fault.Match{From: netip.MustParseAddrPort("10.0.0.1:4791")}})
		rig.NewPeer(t, net, e.QP.Endpoint()).Send(wire.Packet{})
		assert.Zero(t, h.Hits())
		rig.NewPeer(t, plain, e.QP.Endpoint()).Send(wire.Packet{})
		assert.Equal(t, 1, h.Hits())
	})
}

func TestDelayedPacketsOutliveTheirSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := verbstest.NewPair(t, nil)
		a.Net.Faults.Add(fault.Rule{Do: fault.Delay(time.Millisecond)})
		b.Recv(1, 0, 8)
		a.Post(a.WR(2, verbs.OpSend, 8, b))
		b.Done(1)
		require.NoError(t, b.Dev.Close())
		a.Done(2)
	})
}

func TestReorderingEveryPacket(t *testing.T) {
	order, _ := arrivals(t, 30, fault.Rule{Do: fault.Reorder()})
	assert.Len(t, order, 30)
	assert.False(t, slices.IsSorted(order))
}

func TestLoss(t *testing.T) {
	for fraction, want := range map[float64]int{0: 400, 0.25: 300, 1: 0} {
		order, _ := arrivals(t, 400, fault.Loss(fraction))
		assert.InDelta(t, want, len(order), 120*fraction*(1-fraction))
	}
}

// Of an acknowledgement's 20 bytes, the ICRC leaves one out.
func TestEveryCorruptedPacketIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net := verbstest.NewNet(t, nil)
		e := net.NewEnd()
		peer := net.NewPeer(e.QP.Endpoint())
		net.Faults.Add(fault.Rule{Do: fault.Corrupt()})
		for psn := range uint32(500) {
			peer.Send(wire.Packet{Op: wire.Ack, PSN: wire.NewPSN(psn)})
		}
		assert.EqualValues(t, 500, e.Dev.Counters()["drop_icrc"])
	})
}
