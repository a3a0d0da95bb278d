package sim_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

const ms = time.Millisecond

func TestIncastSharesTheBottleneck(t *testing.T) {
	const senders, rate = 16, 10 * sim.Gbps
	for name, want := range map[string]struct {
		policy            sim.Policy
		goodput, fairness float64 // at least
	}{
		"tail drop": {sim.TailDrop, 7, 0.9}, "PFC": {sim.PFC, 9.7, 0.999}, "ECN": {sim.ECN, 9, 0.95}, "PFC and ECN": {sim.PFC | sim.ECN, 9, 0.95},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := stepped(t, sim.Switch(rate, time.Microsecond, want.policy))
			receiver, sent := c.incast(senders, 0), uint64(0)
			neverAbove := func() {
				total := c.Port(receiver.Addr()).Bytes
				require.LessOrEqual(t, serialization(int(total-sent)-(mtu+overhead+reth), rate), float64(step))
				sent = total
			}
			c.run(40*ms, neverAbove)
			rates := c.run(80*ms, neverAbove)
			port := c.Port(receiver.Addr())
			t.Logf("%.2f Gb/s, fairness %.3f, %+v", sum(rates), fairness(rates), port)
			assert.Greater(t, sum(rates), want.goodput)
			assert.Less(t, sum(rates), 10.0)
			assert.Greater(t, fairness(rates), want.fairness)
			assert.Equal(t, want.policy&sim.ECN != 0, port.Marks > 0)
			if want.policy&sim.PFC != 0 {
				assert.Zero(t, port.Drops)
				assert.Less(t, port.MostQueued, senders*(256<<10+16<<10))
			} else {
				assert.NotZero(t, port.Drops)
				assert.Zero(t, c.total(pauses))
				assert.InDelta(t, 1<<20-mtu, port.MostQueued, mtu)
			}
		})
	}
}

// The next three follow Zhu et al., "Congestion Control for Large-Scale RDMA Deployments", SIGCOMM
// 2015, whose links have 40 Gb/s.

func TestDCQCNConvergesToTheFairShare(t *testing.T) {
	t.Parallel()
	c := stepped(t, sim.Switch(40*sim.Gbps, time.Microsecond, sim.PFC|sim.ECN))
	receiver := c.incast(1, 0)
	assert.InDelta(t, 40*efficiency, c.run(2 * ms)[0], 0.3, "a flow starts at the line's rate")
	late := c.flow(c.host(0, 100), receiver, 0).bulk()
	c.run(40 * ms)
	rates := c.run(30 * ms)
	t.Log(rates)
	assert.InDelta(t, 19.6, rates[0], 3)
	assert.InDelta(t, 19.6, rates[1], 3)
	assert.Greater(t, sum(rates), 37.0)
	assert.Zero(t, c.total(pauses), "ECN acts before PFC")

	counters := receiver.Counters()
	assert.InDelta(t, c.total(marks), counters["np_ecn_marked_roce_packets"], 1)
	assert.InDelta(t, counters["np_cnp_sent"], c.streams[0].from.Counters()["rp_cnp_handled"]+late.qp.Counters()["rp_cnp_handled"], 1)

	c.streams = c.streams[:1]
	c.run(30 * ms)
	assert.Greater(t, c.run(2 * ms)[0], 38.0, "and takes it back")
}

// The burst at the start takes each rate to its floor, where one packet lasts 33 ms.
func TestDCQCNRecoversFromItsLowestRate(t *testing.T) {
	c := stepped(t, sim.Switch(10*sim.Gbps, time.Microsecond, sim.PFC|sim.ECN))
	c.incast(16, 0)
	c.run(8 * ms)
	assert.Greater(t, sum(c.run(20*ms)), 8.5)
}

func TestDCQCNKeepsTheQueueShort(t *testing.T) {
	t.Parallel()
	queue := func(policy sim.Policy) (samples []int) {
		c := stepped(t, sim.Switch(40*sim.Gbps, time.Microsecond, policy))
		receiver := c.incast(20, 0)
		c.run(15 * ms)
		c.run(10*ms, func() { samples = append(samples, c.Port(receiver.Addr()).Queued) })
		return samples
	}
	with, without := queue(sim.PFC|sim.ECN), queue(sim.PFC)
	t.Log(percentile(with, 50), percentile(with, 95), percentile(without, 50))
	assert.Less(t, percentile(with, 50), 100_000)
	assert.Less(t, percentile(with, 95), 250_000, "little more than where all packets are marked")
	assert.Greater(t, percentile(without, 50), 4_000_000)
}

// Four hosts of one rack send to a host of the other, and so do some of its neighbors. The victim
// shares only the uplinks with them, which have room for all that it can send.
func TestPFCAloneHarmsAVictimFlow(t *testing.T) {
	t.Parallel()
	victimAndIncast := func(policy sim.Policy, neighbors int) (float64, []float64) {
		c := stepped(t, twoRacks(sim.Link{Rate: 40 * sim.Gbps, Delay: time.Microsecond}, sim.Link{Rate: 80 * sim.Gbps, Delay: time.Microsecond}, policy))
		c.flow(c.host(0, 100), c.host(1, 100), 0).bulk()
		receiver := c.host(1, 1)
		for i := range 4 + neighbors {
			c.flow(c.host(i/4, 2+i), receiver, 0).bulk()
		}
		c.run(10 * ms)
		if policy&sim.ECN != 0 {
			c.run(30 * ms)
		}
		rates := c.run(10 * ms)
		t.Logf("policy %d, %d neighbors: %.1f", policy, neighbors, rates)
		assert.Zero(t, c.total(drops))
		return rates[0], rates[1:]
	}
	victim, _ := victimAndIncast(sim.PFC, 0)
	assert.InDelta(t, 10, victim, 1.5, "it gets no more than a flow that is congested")
	victim, incast := victimAndIncast(sim.PFC, 2)
	assert.Less(t, victim, 5.0, "and less for senders that it never meets")
	assert.Greater(t, slices.Max(incast), 3*slices.Min(incast), "PFC is fair to ports, not to flows")

	victim, incast = victimAndIncast(sim.PFC|sim.ECN, 2)
	assert.Greater(t, victim, 30.0)
	assert.Greater(t, fairness(incast), 0.95)
}

func TestEachClassHasItsPolicyAndItsQueue(t *testing.T) {
	const lossless, lossy, urgent = 26 << 2, 8 << 2, 40 << 2
	m := sim.Switch(10*sim.Gbps, time.Microsecond, sim.TailDrop)
	m.Link.Queue, m.Classes = 128<<10, map[verbs.TrafficClass]sim.Policy{lossless: sim.PFC}
	c := stepped(t, m)
	receiver := c.incast(8, lossless)
	c.run(2 * ms)
	assert.Zero(t, c.total(drops))
	assert.Greater(t, c.Ports()[2].Paused, ms, "the first sender")

	sender := c.streams[0].from
	assert.Greater(t, c.flow(sender, receiver, lossless).time(verbs.OpWrite, 64), 200*time.Microsecond)
	assert.Less(t, c.flow(sender, receiver, urgent).time(verbs.OpWrite, 64), 15*time.Microsecond)

	for i := range 4 {
		c.flow(c.host(0, 100+i), receiver, lossy).bulk()
	}
	c.run(2 * ms)
	assert.NotZero(t, c.total(drops))
	for i, f := range c.streams {
		assert.True(t, i >= 8 || f.qp.Counters()["resent_pkts"] == 0)
	}
}

func TestDCQCNPacesReadResponses(t *testing.T) {
	c := stepped(t, sim.Switch(10*sim.Gbps, time.Microsecond, sim.PFC|sim.ECN))
	reader := c.host(0, 1)
	for i := range 4 {
		c.flow(reader, c.host(0, 2+i), 0).stream(verbs.OpRead, 256<<10, 16)
	}
	c.run(20 * ms)
	var queue []int
	c.run(10*ms, func() { queue = append(queue, c.Port(reader.Addr()).Queued) })
	assert.Less(t, percentile(queue, 50), 100_000)
	for _, f := range c.streams {
		assert.NotZero(t, f.targetQP.Counters()["rp_cnp_handled"])
	}
}

func TestOneSeedGivesOneRun(t *testing.T) {
	run := func(seed uint64) []byte {
		var capture bytes.Buffer
		synctest.Test(t, func(t *testing.T) {
			m := sim.Switch(10*sim.Gbps, time.Microsecond, sim.ECN)
			m.Marking = sim.Marking{To: 1 << 20, Probability: 0.5}
			n := verbstest.NewNet(t, &verbstest.Config{Model: m, Seed: seed, BufSize: 256 << 10, Capture: &capture})
			receiver, senders := n.NewEnd(), []*verbstest.End{n.NewEnd(), n.NewEnd(), n.NewEnd()}
			for _, s := range senders {
				s.Connect(receiver.Sibling())
				s.Post(s.WR(1, verbs.OpWrite, len(s.Buf), receiver))
			}
			for _, s := range senders {
				s.Done(1)
			}
			require.NotZero(t, n.Fabric.Port(receiver.Dev.Addr()).Marks)
		})
		return capture.Bytes()
	}
	first := run(1)
	for range 5 {
		require.True(t, bytes.Equal(first, run(1)))
	}
	assert.False(t, bytes.Equal(first, run(2)))
}

func TestPortsAsAVariable(t *testing.T) {
	c := stepped(t, sim.Switch(10*sim.Gbps, time.Microsecond, sim.PFC))
	variable := c.Var()
	c.flow(c.host(0, 1), c.host(0, 2), 0).time(verbs.OpWrite, 100)
	var got []sim.PortStats
	require.NoError(t, json.Unmarshal([]byte(variable.String()), &got))
	const write, ack = 100 + overhead + reth, overhead + aeth
	assert.Equal(t, []sim.PortStats{
		{From: "10.0.0.1:4791", To: "switch", Packets: 1, Bytes: write}, {From: "switch", To: "10.0.0.1:4791", Packets: 1, Bytes: ack},
		{From: "10.0.0.2:4791", To: "switch", Packets: 1, Bytes: ack}, {From: "switch", To: "10.0.0.2:4791", Packets: 1, Bytes: write},
	}, got)
	assert.Empty(t, sim.New(nil).Ports())
}
