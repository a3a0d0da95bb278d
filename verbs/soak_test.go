package verbs_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

var (
	soakRequests = flag.Int("soak", 0, "the `requests` that TestSoak makes on each network, if more than its few thousand")
	soakSeed     = flag.Uint64("seed", 1, "the seed of TestSoak")
)

// TestSoak checks every completion, byte and key of long-lived connections against
// the model, under every fault at once. On the fabric a seed and a size give one
// sequence of packets.
func TestSoak(t *testing.T) {
	t.Parallel()
	t.Run("sim", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { newSoak(t, rig.Sim(), true).run() }) })
	t.Run("udp", func(t *testing.T) { newSoak(t, rig.UDP(udp.Config{}), false).run() })
}

// A soak plays all its connections from one goroutine.
type soak struct {
	t       *testing.T
	rnd     *rand.Rand
	virtual bool // time
	hosts   []*soakHost
	players []*modelPlayer // one of each connection
	rounds  int            // yet to begin
	playing int            // connections

	faults     *fault.Network
	rules      map[string][]*fault.Handle
	partitions []*soakPartition
	// exact has both QPs of each connection with exact retries. The value is the number of
	// the partition that it has met in its current round, or zero.
	exact map[soakQP]*atomic.Int64
	cuts  int64 // partitions so far

	ops    map[verbs.Op]int // requests that have completed
	shared int              // receives from SRQs
}

// A soakHost is a device whose QPs share a CQ, and half of them an SRQ.
type soakHost struct {
	*rig.End
	srq     *modelSRQ
	players map[verbs.QPN]*modelPlayer
}

type soakQP struct {
	device netip.AddrPort
	qpn    verbs.QPN
}

// A soakPartition is a kind of partition that comes and goes.
type soakPartition struct {
	name    string
	rule    func(a, b netip.AddrPort) fault.Rule
	current *fault.Handle // nil between partitions
	until   time.Time
	rest    int // rounds that begin before the next
}

func newSoak(t *testing.T, net rig.Net, virtual bool) *soak {
	const hosts = 3
	requests := max(*soakRequests, 4000)
	connections := min(max(requests/20_000, 2*hosts*hosts), 256)
	s := &soak{
		t: t, rnd: rand.New(rand.NewPCG(*soakSeed, 0)), virtual: virtual,
		rounds: (requests-1)/(2*roundRequests) + 1, ops: map[verbs.Op]int{}, exact: map[soakQP]*atomic.Int64{},
	}
	t.Logf("-soak %d -seed %d: %d QPs on %d devices", requests, *soakSeed, 2*connections, hosts)
	net, s.faults = net.Faulty(*soakSeed)
	for range hosts {
		e := rig.NewEnd(t, net, rig.Options{Size: 1, QP: verbs.QPConfig{MaxSendWR: modelDepth, MaxInline: modelInline}})
		var err error
		e.CQ, err = e.Dev.CreateCQ(4*connections*modelDepth, &verbs.CQConfig{NoBackOff: true})
		require.NoError(t, err)
		s.hosts = append(s.hosts, &soakHost{e, newModelSRQ(s.rnd, e, connections/hosts), map[verbs.QPN]*modelPlayer{}})
	}
	for i := range connections {
		s.connect(s.hosts[i%hosts], s.hosts[i/hosts%hosts]) // also each device to itself
	}
	s.rules = map[string][]*fault.Handle{}
	s.partitions = []*soakPartition{
		{name: "partition", rule: fault.Partition, rest: 1}, {name: "one-way partition", rule: fault.OneWayPartition, rest: 2},
	}
	for _, f := range []struct {
		name string
		rule fault.Rule
	}{
		{"drop", fault.Loss(0.02)},
		{"duplicate", fault.Rule{Probability: 0.01, Do: fault.Duplicate()}},
		{"reorder", fault.Rule{Probability: 0.01, Do: fault.Reorder()}},
		{"corrupt", fault.Rule{Probability: 0.01, Do: fault.Corrupt()}},
		{"jitter", fault.Rule{Probability: 0.01, Do: fault.Jitter(0, time.Millisecond)}},
		{"delay", fault.Rule{Probability: 0.003, Do: fault.Delay(40 * time.Millisecond)}}, // until long after it was resent
		{"rate limit", fault.Rule{Match: fault.Match{From: s.addr(0), To: s.addr(1)}, Do: fault.RateLimit(50e6, 32<<10)}},
	} {
		s.rules[f.name] = []*fault.Handle{s.faults.Add(f.rule)}
	}
	return s
}

func (s *soak) addr(host int) netip.AddrPort { return s.hosts[host%len(s.hosts)].Dev.Addr() }

func (s *soak) connect(hosts ...*soakHost) {
	mtu := verbs.MTU256 << s.rnd.IntN(5)
	var ends [2]*rig.End
	for i, h := range hosts {
		e := *h.End
		e.Config.MTU, e.Config.ReadDepth = mtu, 1+s.rnd.IntN(8)
		if s.rnd.IntN(2) == 0 {
			e.Config.SRQ = h.srq.SRQ
		}
		e.QP, ends[i] = e.NewQP(), &e
	}
	// In real time, a busy host could use up exact retries.
	if s.virtual && len(s.players)%4 == 0 {
		met := new(atomic.Int64)
		for i, e := range ends {
			s.exact[soakQP{e.Dev.Addr(), e.QP.QPN()}] = met
			const beforeWrap = 1<<24 - roundRequests
			attr := e.Attr(ends[1-i].QP.Endpoint())
			attr.Timeout, attr.MinRNRTimer, attr.SendPSN, attr.RecvPSN = 13, 14, beforeWrap, beforeWrap
			e.Walk(attr, verbs.StateRTS)
		}
	} else {
		withConnect(ends[0], ends[1])
	}
	players := newPlayers(s.rnd, ends[0], ends[1])
	for i, p := range players {
		hosts[i].players[p.QP.QPN()] = p
		if p.Config.SRQ != nil {
			p.shared = hosts[i].srq
		}
	}
	s.players = append(s.players, players[0])
}

func (s *soak) run() {
	want := 2 * roundRequests * s.rounds
	for _, p := range s.players {
		s.playing++
		require.NoError(s.t, s.nextRound(p))
	}
	wcs := make([]verbs.WC, 64)
	for lastNews := time.Now(); s.playing > 0; {
		s.heal()
		n, err := s.poll(wcs)
		switch {
		case err != nil:
			s.t.Fatal(err)
		case n > 0:
			lastNews = time.Now()
		case time.Since(lastNews) > rig.LongestWait:
			s.t.Fatalf("%d connections have stalled: %v", s.playing, s.counters())
		default:
			s.pause(100 * time.Microsecond)
		}
	}

	// The packets that are still held back must change nothing.
	s.pause(50 * time.Millisecond)
	for _, h := range s.hosts {
		h.Quiet()
		h.NoEvent()
	}
	for _, p := range s.players {
		require.NoError(s.t, p.endRound())
		require.Equal(s.t, [2]verbs.State{verbs.StateRTS, verbs.StateRTS}, [2]verbs.State{p.QP.State(), p.peer.QP.State()})
	}
	s.account(want)
}

func (s *soak) pause(d time.Duration) {
	time.Sleep(d)
	if s.virtual {
		synctest.Wait()
	}
}

// cut parts the devices of p, which is about to begin a round and so has packets to lose.
//
// A QP with exact retries must give up after eight lost tries. One partition is shorter
// than its timeout, but a run of them could take all eight. So such a connection loses
// packets to one partition in each round, which it begins with all its retries.
func (s *soak) cut(c *soakPartition, p *modelPlayer) {
	s.cuts++
	rule, this := c.rule(p.Dev.Addr(), p.peer.Dev.Addr()), s.cuts
	rule.Match.Func = func(flow wire.Flow, packet wire.Packet) bool {
		met := s.exact[soakQP{flow.Dst, verbs.QPN(packet.DestQP)}]
		return met == nil || met.CompareAndSwap(0, this) || met.Load() == this
	}
	c.current = s.faults.Add(rule)
	s.rules[c.name] = append(s.rules[c.name], c.current)
	c.until = time.Now().Add(time.Duration(1+s.rnd.IntN(30)) * time.Millisecond)
	c.rest = len(s.players)
}

func (s *soak) heal() {
	for _, c := range s.partitions {
		if c.current != nil && c.current.Hits() > 0 && time.Now().After(c.until) {
			c.current.Remove()
			c.current = nil
		}
	}
}

// poll takes a batch of completions from each device, and returns their number.
func (s *soak) poll(wcs []verbs.WC) (total int, err error) {
	for _, h := range s.hosts {
		n, err := h.CQ.Poll(wcs)
		if err != nil {
			return 0, err
		}
		for _, wc := range wcs[:n] {
			if err := s.take(h.players[wc.QPN], wc); err != nil {
				return 0, fmt.Errorf("with %d rounds to go: %w", s.rounds, err)
			}
		}
		total += n
	}
	return total, nil
}

func (s *soak) take(p *modelPlayer, wc verbs.WC) error {
	retired := p.retired
	if err := p.take(wc); err != nil {
		return err
	}
	for i := retired; i < p.retired; i++ {
		s.ops[p.out.steps[i].Op]++
	}
	if wc.Queue == verbs.RecvQueue && p.shared != nil {
		s.shared++
	}
	if !p.done() || !p.peer.done() {
		return p.post()
	}
	if err := p.endRound(); err != nil {
		return err
	}
	return s.nextRound(p)
}

func (s *soak) nextRound(p *modelPlayer) error {
	if s.rounds == 0 {
		s.playing--
		return nil
	}
	s.rounds--
	if met := s.exact[soakQP{p.Dev.Addr(), p.QP.QPN()}]; met != nil {
		met.Store(0)
	}
	for _, c := range s.partitions {
		c.rest--
		if c.rest < 0 && c.current == nil {
			s.cut(c, p)
		}
	}
	p.beginRound()
	return errors.Join(p.post(), p.peer.post())
}

func (s *soak) counters() map[string]uint64 {
	sum := map[string]uint64{}
	for _, h := range s.hosts {
		for name, n := range h.Dev.Counters() {
			if n > 0 {
				sum[name] += n
			}
		}
	}
	return sum
}

// account shows that everything which the soak is meant to exercise has happened.
func (s *soak) account(requests int) {
	for op := verbs.OpSend; op <= verbs.OpBindMW; op++ {
		s.t.Logf("%-20v %9d", op, s.ops[op])
		assert.Positive(s.t, s.ops[op], "%v", op)
		requests -= s.ops[op]
	}
	assert.Zero(s.t, requests, "requests that are unaccounted for")
	s.t.Logf("%-20v %9d", "receives from SRQs", s.shared)
	assert.Positive(s.t, s.shared, "receives from SRQs")
	for _, name := range slices.Sorted(maps.Keys(s.rules)) {
		hits := 0
		for _, h := range s.rules[name] {
			hits += h.Hits()
		}
		s.t.Logf("%-20v %9d packets", name, hits)
		assert.Positive(s.t, hits, name)
	}
	counters := s.counters()
	s.t.Log(counters)
	for _, name := range []string{
		"drop_icrc", "duplicate_request", "out_of_seq_request", "rcvd_seq_err", "rcvd_rnr_err", "loss_probes", "resent_pkts",
		"drop_stale_response",
	} {
		assert.Positive(s.t, counters[name], name)
	}
}
