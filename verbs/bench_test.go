package verbs_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// reap spins until e has a completion.
func reap(b *testing.B, e *rig.End, wcs []verbs.WC) {
	for {
		n, err := e.CQ.Poll(wcs)
		if err != nil || n > 0 && wcs[0].Status != verbs.StatusSuccess {
			require.NoError(b, err)
			require.NoError(b, wcs[0].Err())
		}
		if n > 0 {
			return
		}
	}
}

// BenchmarkPostAndPoll times a chain from its post to the completion of its last
// request. Over UDP the target is served by its device's goroutine.
func BenchmarkPostAndPoll(b *testing.B) {
	for _, net := range []struct {
		name string
		rig.Net
	}{{"sim", rig.Sim()}, {"udp", rig.UDP(udp.Config{})}} {
		for _, c := range []struct {
			name        string
			op          verbs.Op
			size, chain int
		}{
			{"write64", verbs.OpWrite, 64, 1}, {"write64x16", verbs.OpWrite, 64, 16}, {"read64", verbs.OpRead, 64, 1},
			{"fetchadd", verbs.OpFetchAdd, 8, 1}, {"write1M", verbs.OpWrite, 1 << 20, 1}, {"read1M", verbs.OpRead, 1 << 20, 1},
		} {
			b.Run(net.name+"/"+c.name, func(b *testing.B) {
				e, peer := rig.NewPair(b, net.Net, rig.Options{Size: c.size})
				wrs, wcs := make([]verbs.SendWR, c.chain), make([]verbs.WC, 1)
				for i := range wrs {
					wrs[i] = e.WR(1, c.op, c.size, peer)
					if i < c.chain-1 {
						wrs[i].Flags = 0
					}
				}
				b.ReportAllocs()
				b.SetBytes(int64(c.size * c.chain))
				for b.Loop() {
					if err := e.QP.PostSend(wrs...); err != nil {
						b.Fatal(err)
					}
					reap(b, e, wcs)
				}
			})
		}
	}
}

func BenchmarkSendAndReceive(b *testing.B) {
	e, peer := rig.NewPair(b, rig.Sim(), rig.Options{})
	send, recv, wcs := e.WR(1, verbs.OpSend, 64, peer), verbs.RecvWR{SGL: peer.SGL(0, 64)}, make([]verbs.WC, 1)
	b.ReportAllocs()
	for b.Loop() {
		if peer.QP.PostRecv(recv) != nil || e.QP.PostSend(send) != nil {
			b.Fatal("a post has failed")
		}
		reap(b, peer, wcs)
		reap(b, e, wcs)
	}
}

func BenchmarkRegisterAndClose(b *testing.B) {
	e := rig.NewEnd(b, rig.Sim(), rig.Options{})
	b.ReportAllocs()
	for b.Loop() {
		if err := must(e.PD.RegMR(e.Buf, 0)).Close(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkCloseWithUnpolledCompletions times the Close of each of the QPs that share a CQ.
func BenchmarkCloseWithUnpolledCompletions(b *testing.B) {
	for _, n := range []int{2000, 20000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			e := rig.NewEnd(b, rig.Sim(), rig.Options{CQDepth: n, QP: verbs.QPConfig{MaxSendWR: 1, MaxRecvWR: 1}})
			qps := make([]*verbs.QP, n)
			for b.Loop() {
				b.StopTimer()
				for i := range qps {
					e.QP = e.NewQP()
					check(e.QP.Init())
					e.Recv(0)
					e.Move(verbs.StateError)
					qps[i] = e.QP
				}
				b.StartTimer()
				for _, q := range qps {
					check(q.Close())
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/QP")
		})
	}
}
