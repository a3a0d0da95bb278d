package qp_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// An outcome is all that a run shows.
type outcome struct {
	packets     []byte // as a capture, with their times
	completions []string
	memory      [2][]byte
	counters    [2]map[string]uint64
}

// randomRun has two devices send each other a seed's requests, on pairs of QPs of each type. Some packets are
// lost, some receives are late, and now and then a request is bad.
func randomRun(t *testing.T, seed uint64, predict bool) (o outcome) {
	const iova, size, pairs, rounds = 1 << 20, 64 << 10, 4, 200
	const shared, datagrams = 1, 3 // the pairs that have an SRQ, and that are UD
	random := rand.New(rand.NewPCG(seed, 0))
	faults := fault.New(sim.New(&sim.Config{Seed: seed}), &fault.Config{Seed: seed})
	faults.Add(fault.Loss(float64(seed%3) * 0.02))
	recorder := capture.New(faults, nil)
	var ends [2]*rig.End
	var regions [2]*verbs.MR
	var qps [2][]*verbs.QP
	var receive [2][]func(...verbs.RecvWR) error
	for i := range ends {
		e := rig.NewEnd(t, rig.Net{Network: recorder, Addr: fmt.Sprintf("10.0.0.%d:4791", i+1)}, rig.Options{CQDepth: 4096, QP: verbs.QPConfig{MaxInline: 64}})
		if !predict {
			e.Dev.ConnectionManager().Device().NeverPredict()
		}
		o.memory[i] = make([]byte, size)
		rig.Fill(o.memory[i], seed+uint64(i))
		region, err := e.PD.RegMRIOVA(o.memory[i], iova, rig.AllAccess)
		require.NoError(t, err)
		ends[i], regions[i] = e, region
		srq, err := e.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 32})
		require.NoError(t, err)
		for pair, typ := range [pairs]verbs.QPType{verbs.RC, verbs.RC, verbs.UC, verbs.UD} {
			e.Config.Type, e.Config.SRQ = typ, nil
			if pair == shared {
				e.Config.SRQ = srq
			}
			q := e.NewQP()
			qps[i], receive[i] = append(qps[i], q), append(receive[i], q.PostRecv)
		}
		receive[i][shared] = srq.PostRecv
		require.NoError(t, qps[i][datagrams].Ready())
	}
	for i := range datagrams {
		rig.Connect(t, qps[0][i], qps[1][i])
	}
	ops := []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead, verbs.OpFetchAdd}
	flags := []verbs.SendFlags{0, verbs.SendSignaled, verbs.SendSignaled | verbs.SendSolicited, verbs.SendSignaled | verbs.SendFence, verbs.SendInline}
	lengths := []uint32{0, 1, 8, 64, 64, 64, 1000, 4096, 4097, 9000}
	somewhere := func() uint64 { return iova + 8*random.Uint64N(size/16) }
	note := func(what string, err error) { o.completions = append(o.completions, fmt.Sprint(what, err)) }
	wcs := make([]verbs.WC, 4096)
	for round := range uint64(rounds) {
		from, pair := random.IntN(2), random.IntN(pairs)
		wrs := make([]verbs.SendWR, 1+random.IntN(2)*random.IntN(6))
		for i := range wrs {
			wr := verbs.SendWR{
				ID: round<<8 | uint64(i), Op: ops[random.IntN(len(ops))], Flags: flags[random.IntN(len(flags))], Imm: random.Uint32(), Add: 3,
				SGL:        []verbs.SGE{{Addr: somewhere(), Length: lengths[random.IntN(len(lengths))], LKey: regions[from].LKey()}},
				RemoteAddr: somewhere(), RKey: regions[1-from].RKey(),
			}
			if wr.Op == verbs.OpFetchAdd {
				wr.SGL[0].Length = 8
			}
			if random.IntN(300) == 0 {
				wr.RKey++
			}
			if pair == datagrams {
				wr.Op, wr.SGL[0].Length, wr.To = ops[i%2], wr.SGL[0].Length%4096, qps[1-from][pair].Endpoint().Dest()
			}
			wrs[i] = wr
		}
		for range random.IntN(4) {
			note("receive", receive[1-from][pair](verbs.RecvWR{ID: round, SGL: []verbs.SGE{{Addr: somewhere(), Length: 9000, LKey: regions[1-from].LKey()}}}))
		}
		note("post", qps[from][pair].PostSend(wrs...))
		time.Sleep(time.Duration(random.IntN(3)*random.IntN(3)) * 10 * time.Millisecond)
		synctest.Wait()
		for _, e := range ends {
			n, err := e.CQ.Poll(wcs)
			require.NoError(t, err)
			for _, wc := range wcs[:n] {
				note(fmt.Sprint(round, wc.QPN, wc.ID, wc.Status, wc.Op, wc.ByteLen, wc.Imm, wc.From), wc.Cause)
			}
		}
	}
	var file bytes.Buffer
	_, err := recorder.WriteTo(&file)
	require.NoError(t, err)
	o.packets, o.counters = file.Bytes(), [2]map[string]uint64{ends[0].Dev.Counters(), ends[1].Dev.Counters()}
	return o
}

func TestPredictionChangesNothing(t *testing.T) {
	for seed := range uint64(12) {
		var general, predicted outcome
		synctest.Test(t, func(t *testing.T) { general = randomRun(t, seed, false) })
		synctest.Test(t, func(t *testing.T) { predicted = randomRun(t, seed, true) })
		require.Greater(t, general.counters[0]["sent_pkts"], uint64(50), "seed %d", seed)
		require.Equal(t, general.completions, predicted.completions, "seed %d", seed)
		assert.Equal(t, general.counters, predicted.counters, "seed %d", seed)
		assert.True(t, bytes.Equal(general.packets, predicted.packets), "seed %d: the packets differ", seed)
		assert.True(t, assert.ObjectsAreEqual(general.memory, predicted.memory), "seed %d: the memory differs", seed)
	}
}

// In real time a QP from Connect leaves the start of its timers to one that is already set.
func TestTimersThatStartLateStillEndTheRetries(t *testing.T) {
	const timeout = 50 * time.Millisecond
	a := rig.NewEnd(t, rig.Sim(), rig.Options{})
	b := a.Sibling()
	require.NoError(t, a.QP.Connect(b.QP.Endpoint(), &verbs.ConnectConfig{Timeout: timeout}))
	require.NoError(t, b.QP.Connect(a.QP.Endpoint(), nil))
	for id := range uint64(100) {
		a.Post(a.WR(id, verbs.OpWrite, 8, b))
		a.Done(id)
	}
	b.Move(verbs.StateError)
	posted := time.Now()
	a.Post(a.WR(100, verbs.OpWrite, 8, b))
	a.Expect(100, verbs.StatusRetryExceeded)
	assert.GreaterOrEqual(t, time.Since(posted), timeout, "no timeout is early")
	assert.Positive(t, a.Counter("resent_pkts"))
}
