package main

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

func TestWhatEachPolicyCosts(t *testing.T) {
	var out strings.Builder
	results, err := run(1, &out)
	require.NoError(t, err)
	drop, pfc, dcqcn := results[0], results[1], results[2]
	assert.Contains(t, out.String(), "PFC        9.79 Gb/s  1.000")
	assert.NotZero(t, drop.drops)
	assert.Zero(t, pfc.drops+dcqcn.drops)
	assert.Less(t, drop.goodput, dcqcn.goodput, "resends take the place of data")
	assert.InDelta(t, 9.79, pfc.goodput, 0.02, "all of the link, less the headers")
	assert.Less(t, 10*dcqcn.probeP99, pfc.probeP99, "a short queue")
	for _, r := range results {
		assert.Greater(t, r.fairness, 0.9, r.name)
	}

	var svg struct {
		Lines []struct{} `xml:"g>polyline"`
	}
	require.NoError(t, xml.Unmarshal(chart(results), &svg))
	assert.Len(t, svg.Lines, 3*(numSenders+1))
}

// The cluster's code runs here as it is, on devices that take their time.
func TestSurvivesAnyTiming(t *testing.T) {
	verbstest.Explore(t, 5, func(t *testing.T) {
		net := verbstest.NewNet(t, &verbstest.Config{Model: sim.Switch(lineRate, time.Microsecond, sim.PFC|sim.ECN)})
		var devices verbs.DeviceSet
		defer devices.Close()
		c, err := newCluster(&devices, net.DeviceConfig())
		require.NoError(t, err)
		for range 20 {
			time.Sleep(time.Millisecond)
			require.NoError(t, c.serve(true))
		}
		for _, s := range c.senders {
			assert.NotEmpty(t, s.latencies)
		}
	})
}
