package verbstest_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// Many of the calls are wrong, and their errors do not matter.
func TestAuditKeepsStepWithRandomCalls(t *testing.T) {
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			typ := verbs.RC + verbs.QPType(r.IntN(3))
			n := verbstest.NewNet(t, &verbstest.Config{Seed: seed + 1, Ignore: verbstest.Leaks, DeferKeyErrors: r.IntN(2) == 0, QP: verbs.QPConfig{Type: typ, MaxSendWR: 4, MaxRecvWR: 4, MTU: 256}})
			es := []*verbstest.End{n.NewEnd(), n.NewEnd()}
			var srqs [2]*verbs.SRQ
			var frs [2]*verbs.MR
			for i, e := range es {
				e.PD = check(e.Dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true}))
				e.MR = check(e.PD.RegMR(e.Buf, verbs.AccessLocalWrite|verbs.AccessRemoteWrite|verbs.AccessRemoteRead|verbs.AccessRemoteAtomic))
				frs[i] = check(e.PD.AllocMR(4))
				cfg := e.QP.Config()
				if r.IntN(2) == 0 && typ != verbs.UC {
					srqs[i] = check(e.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 4, MaxSGE: 2}))
					cfg.SRQ, cfg.MaxRecvWR, cfg.MaxRecvSGE = srqs[i], 0, 0
				}
				if r.IntN(4) == 0 {
					_ = e.CQ.Resize(2)
				}
				e.QP = check(e.PD.CreateQP(cfg))
			}
			es[0].Connect(es[1])
			for _, do := range []fault.Action{fault.Drop(), fault.Duplicate(), fault.Reorder(), fault.Corrupt(), fault.Jitter(0, time.Millisecond)} {
				n.Faults.Add(fault.Rule{Probability: .05, Do: do})
			}
			for range 300 {
				i := r.IntN(2)
				e, p := es[i], es[1-i]
				sgl := e.SGL(r.IntN(4096), []int{0, 8, 8, 200, 900}[r.IntN(5)])
				key, _ := frs[i].KeyState()
				switch r.IntN(12) {
				case 0:
					sgl = []verbs.SGE{{Data: e.Buf[8 : 8+r.IntN(2)*8]}}
				case 1:
					sgl = []verbs.SGE{{Addr: 4096, Length: 8, LKey: key}}
				}
				switch k := r.IntN(40); {
				case k < 12:
					wr := e.WR(uint64(r.IntN(3)), verbs.Op(1+r.IntN(10)), 8, p)
					wr.SGL, wr.Flags = sgl, []verbs.SendFlags{0, verbs.SendSignaled, verbs.SendSignaled | verbs.SendFence}[r.IntN(3)]
					wr.InvalidateKey, _ = frs[1-i].KeyState()
					_ = e.QP.PostSend(wr, wr)
				case k < 18 && srqs[i] != nil:
					_ = srqs[i].PostRecv(verbs.RecvWR{ID: uint64(r.IntN(3)), SGL: sgl})
				case k < 18:
					_ = e.QP.PostRecv(verbs.RecvWR{ID: uint64(r.IntN(3)), SGL: sgl})
				case k < 25:
					_, _ = e.CQ.Poll(make([]verbs.WC, 4))
				case k == 25:
					_, _ = frs[i].Map([][]byte{e.Buf[:4096]}, 4096, 4096)
					_ = e.QP.PostSend(verbs.SendWR{Op: verbs.OpLocalInv, InvalidateKey: key}, verbs.SendWR{Op: verbs.OpRegMR, Reg: verbs.FastReg{MR: frs[i], Key: key.Next(), Access: verbs.AccessLocalWrite | verbs.AccessRemoteWrite}})
				case k < 29:
					es[0].Reconnect(es[1])
				case k < 31:
					_ = e.QP.Modify(verbs.QPAttr{State: []verbs.State{verbs.StateSQD, verbs.StateRTS, verbs.StateRTS, verbs.StateError}[r.IntN(4)]}, verbs.AttrState)
				case k == 31:
					n.Hold(e.Dev)
				case k == 32:
					n.Hold(e.Dev)
					n.Step(e.QP, 1)
				case k < 35:
					n.Release(e.Dev)
				case k == 35:
					n.ForceStatus(e.QP, verbs.RecvQueue, uint64(r.IntN(3)), verbs.StatusLocalLength)()
				case k == 36:
					n.ForceStatus(e.QP, verbs.SendQueue, 0xff, verbs.StatusLocalLength)()
					_ = e.QP.PostSend(e.WR(0xff, verbs.OpSend, 8, p))
					es[0].Reconnect(es[1])
				default:
					time.Sleep(time.Duration(r.IntN(20)) * time.Millisecond)
					n.Outstanding()
				}
			}
			for _, err := range n.Misuse() {
				assert.NotRegexp(t, "changed|disagree", err.Error(), "the only stores are the devices' (seed %d)", seed)
			}
		})
	}
}
