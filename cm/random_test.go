package cm_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// Random calls from several goroutines under faults; then, with keepalive, no
// connection may be half open, and after Disconnect no ID may be left.
func TestRandomCalls(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				typ := []verbs.QPType{verbs.RC, verbs.UC}[seed%2]
				net := verbstest.NewNet(t, &verbstest.Config{Network: sim.New(nil)})
				var hs []*fault.Handle
				for _, do := range []fault.Action{fault.Drop(), fault.Duplicate(), fault.Jitter(0, 700*time.Millisecond), fault.Jitter(0, 7*time.Millisecond)} {
					hs = append(hs, net.Faults.Add(fault.Rule{Probability: 0.001 + 0.05*float64(seed%6), Do: do}))
				}
				var devs [2]*verbs.Device
				var qps [2][]*verbs.QP
				var ls [2]*cm.Listener
				for i := range devs {
					devs[i] = must(verbs.Open(net.NextAddr(), &verbs.Config{Network: net.Faults}))
					defer devs[i].Close()
					pd, cq := must(devs[i].AllocPD(nil)), must(devs[i].CreateCQ(4096, nil))
					for range 4 {
						qps[i] = append(qps[i], must(pd.CreateQP(verbs.QPConfig{Type: typ, SendCQ: cq, RecvCQ: cq, MaxSendWR: 8})))
					}
					ls[i] = must(cm.Listen(devs[i], 7, &cm.ListenConfig{Type: typ, Backlog: 2}))
				}
				var mu sync.Mutex
				var conns []*cm.Conn
				keep := func(c *cm.Conn, err error) {
					if err == nil {
						mu.Lock()
						conns = append(conns, c)
						mu.Unlock()
					}
				}
				var wg sync.WaitGroup
				for w := range uint64(8) {
					wg.Go(func() {
						r := rand.New(rand.NewPCG(seed, w))
						for range 60 {
							pause := func() time.Duration {
								return time.Duration([]int{0, 0, 1, 5, 10, 100, 600, 3000}[r.IntN(8)]) * time.Millisecond
							}
							time.Sleep(pause() / 5)
							i := r.IntN(2)
							q := qps[i][r.IntN(4)]
							ctx, cancel := context.WithTimeout(t.Context(), pause())
							p := &cm.Params{Timeout: pause() + 50*time.Millisecond, KeepAlive: 100*time.Millisecond + pause()}
							var c *cm.Conn
							mu.Lock()
							if len(conns) > 0 {
								c = conns[max(0, len(conns)-1-r.IntN(4))]
							}
							mu.Unlock()
							switch k := r.IntN(16); {
							case k < 4:
								if typ == verbs.UC {
									p.KeepAlive = 0
								}
								keep(cm.Connect(ctx, q, ls[r.IntN(2)].Addr(), p))
							case k < 9:
								if req, err := ls[i].Next(ctx); err == nil {
									time.Sleep(pause() / 10)
									for _, q := range qps[i] {
										keep(req.Accept(q, p))
									}
									_ = req.Reject(nil)
								}
							case k < 11:
								for _, q := range qps[i] {
									if a, _ := q.Query(); a.State == verbs.StateError {
										_ = q.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState)
									}
								}
							case k == 11:
								_ = q.Modify(verbs.QPAttr{State: []verbs.State{verbs.StateReset, verbs.StateError, verbs.StateSQD, verbs.StateRTS}[r.IntN(4)]}, verbs.AttrState)
							case k == 12:
								_ = q.PostSend(verbs.SendWR{Op: verbs.OpWrite})
							case k == 13 && c != nil:
								_ = c.Disconnect(ctx)
							case k == 14 && c != nil:
								_ = c.Established(ctx)
								c.PeerParams()
							case k == 15 && seed%7 == 0 && r.IntN(20) == 0:
								_ = devs[i].Close()
							case k == 15 && r.IntN(20) == 0:
								_ = q.Close()
							}
							cancel()
						}
					})
				}
				wg.Wait()
				for _, h := range hs {
					h.Remove()
				}
				_ = ls[0].Close()
				_ = ls[1].Close()
				time.Sleep(80 * time.Second)
				live := map[[2]cm.Addr]bool{}
				for _, c := range conns {
					if c.Context().Err() == nil {
						live[[2]cm.Addr{c.LocalAddr(), c.RemoteAddr()}] = true
					}
				}
				for k := range live {
					if !live[[2]cm.Addr{k[1], k[0]}] && typ == verbs.RC {
						t.Errorf("half open: %v", k)
					}
				}
				for _, c := range conns {
					_ = c.Disconnect(t.Context())
				}
				time.Sleep(time.Minute)
				for _, d := range devs {
					if n := d.Counters(); n["cm_ids_opened"] != n["cm_ids_closed"] {
						t.Errorf("IDs: %d, %d", n["cm_ids_opened"], n["cm_ids_closed"])
					}
				}
			})
		})
	}
}
