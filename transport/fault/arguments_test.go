package fault_test

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

func TestBadRulesAreRefused(t *testing.T) {
	drop := fault.Drop()
	for want, rule := range map[string]fault.Rule{
		"Skip is negative (-1)":              {Skip: -1, Do: drop},
		"Count is negative (-1)":             {Count: -1, Do: drop},
		"Probability is NaN":                 fault.Loss(math.NaN()),
		"Probability is -0.1":                fault.Loss(-0.1),
		"Probability is 5":                   fault.Loss(5),
		"Probability is +Inf":                {Probability: math.Inf(1), Do: drop},
		"Match.DestQP is 0x1000000":          {Match: fault.Match{DestQP: 1 << 24}},
		"Match.Kind is 0x80000000":           {Match: fault.Match{Kind: 1 << 31}},
		"Match.From is the wildcard 0.0.0.0": fault.Partition(netip.MustParseAddrPort("0.0.0.0:0"), netip.AddrPort{}),
		"Match.To is the wildcard [::]":      fault.OneWayPartition(netip.AddrPort{}, netip.MustParseAddrPort("[::]:4791")),
		"Delay's d is -1ns":                  {Do: fault.Delay(-1)},
		"Delay's d is 2562047h":              {Do: fault.Delay(math.MaxInt64)},
		"Jitter's least is -1ns":             {Do: fault.Jitter(-1, 0)},
		"Jitter's most is 0s":                {Do: fault.Jitter(time.Second, 0)},
		"Jitter's most is 2562047h":          {Do: fault.Jitter(0, math.MaxInt64)},
		"RateLimit's bytesPerSecond is 0":    {Do: fault.RateLimit(0, 1)},
		"RateLimit's queue is negative":      {Do: fault.RateLimit(1, -1)},
	} {
		net, faults := rig.Sim().Faulty(1)
		before := faults.Add(fault.Rule{Probability: 1, Do: fault.RateLimit(math.MaxInt64, math.MaxInt64)})
		require.NoError(t, faults.Err())
		refused := faults.Add(rule)
		faults.Add(fault.Rule{Skip: -2})
		require.ErrorIs(t, faults.Err(), verbs.ErrInvalid, want)
		assert.ErrorContains(t, faults.Err(), "rule 2 was refused: "+want)

		a, b := rig.NewPair(t, net, rig.Options{Size: 1})
		a.Post(a.WR(1, verbs.OpWrite, 1, b))
		a.Done(1)
		assert.Positive(t, before.Hits())
		assert.Zero(t, refused.Hits(), want)
		refused.Remove()
	}
}

func TestNetworksThatWrapNothing(t *testing.T) {
	for _, faults := range []*fault.Network{nil, {}, fault.New(nil, nil)} {
		_, err := verbs.Open("10.0.0.1", &verbs.Config{Network: faults})
		require.ErrorIs(t, err, verbs.ErrInvalid)
		if faults == nil {
			assert.ErrorContains(t, err, "Network is a nil *fault.Network")
		} else {
			assert.ErrorContains(t, err, "inner")
		}
		assert.ErrorContains(t, faults.Err(), "inner")
		for _, h := range []*fault.Handle{nil, {}, faults.Add(fault.Rule{})} {
			h.Remove()
			h.Remove()
			assert.Zero(t, h.Hits())
		}
	}
}
