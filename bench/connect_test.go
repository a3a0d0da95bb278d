package main

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

// A connectResult is the JSON of the connect test.
type connectResult struct {
	measure.Spec
	Failed, Missing uint64
	FirstFailure    string `json:"first_failure"`
	Client, Server  measure.HostReport
}

// connectCleanly runs the connect test, and checks that all of so many
// connections were made and ended, and that nothing is left of them.
func connectCleanly(t *testing.T, flags string, conns uint64) (r connectResult, fields map[string]any) {
	t.Helper()
	status, stdout, stderr := bench(t, "connect -json "+flags)
	require.Equal(t, exitOK, status, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &r))
	assert.Zero(t, r.Failed)
	assert.Empty(t, r.FirstFailure)
	for side, h := range map[string]measure.HostReport{"client": r.Client, "server": r.Server} {
		assert.Subset(t, h.Counters, map[string]uint64{"cm_ids_opened": conns, "cm_timewait_exits": conns}, side)
		assert.Zero(t, h.Left, side)
		assert.Less(t, h.PeakGoroutines, 2*measure.DialWorkers, side)
	}
	return r, parseLines(t, stdout)[0]
}

func TestConnectBetweenProcesses(t *testing.T) {
	flags, conns := "", 3000
	if raceDetector {
		flags, conns = "-conns 600", 600 // still more than twice the workers
	}
	r, fields := connectCleanly(t, flags, uint64(conns))
	assert.ElementsMatch(t, []string{
		"test", "net", "size", "conns", "type", "iters", "loss",
		"connect_s", "transfer_s", "disconnect_s", "failed", "missing", "client", "server",
	}, slices.Collect(maps.Keys(fields)))
	assert.Equal(t, measure.Spec{Test: "connect", Net: measure.UDP, Size: 200, Conns: conns, Type: "uc", Iters: 10}, r.Spec)
	assert.EqualValues(t, 10*conns, r.Server.Received)
	assert.EqualValues(t, 10*conns, r.Client.Received)
}

func TestConnectWithLoss(t *testing.T) {
	check := func(t *testing.T, flags string) {
		r, _ := connectCleanly(t, flags+" -conns 300 -iters 3", 300)
		assert.Equal(t, measure.Fraction(0.05), r.Loss)
		assert.Positive(t, r.Client.Dropped)
		assert.Positive(t, r.Server.Dropped)
		assert.Positive(t, r.Client.Counters["cm_retried_req"])
		if r.Type == "rc" {
			assert.Zero(t, r.Missing)
		} else {
			assert.Positive(t, r.Missing)
			assert.Equal(t, 900-r.Client.Received, r.Missing)
		}
	}
	t.Run("uc", func(t *testing.T) { check(t, "-loss 5%") })
	t.Run("rc", func(t *testing.T) { check(t, "-loss 0.05 -type rc") })
	t.Run("sim", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { check(t, "-loss 5% -net sim -size 9k") }) })
}

func TestConnectShapes(t *testing.T) {
	for _, c := range []struct {
		flags                   string
		conns, messages, echoes uint64
	}{
		{"-type RC -conns 100", 100, 1000, 0},
		{"-type rc -conns 1 -iters 500 -size 1", 1, 500, 0},
		{"-conns 1 -iters 500", 1, 500, 500},
		{"-conns 20 -size 64k -iters 2", 20, 40, 40},
	} {
		check := func(t *testing.T, net string) {
			r, _ := connectCleanly(t, c.flags+" -net "+net, c.conns)
			assert.Equal(t, c.messages, r.Server.Received)
			assert.Equal(t, c.echoes, r.Client.Received)
		}
		t.Run(c.flags+"/udp", func(t *testing.T) {
			t.Parallel() // it mostly waits for timewait to end
			check(t, "udp")
		})
		t.Run(c.flags+"/sim", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { check(t, "sim") }) })
	}
}

func TestConnectTable(t *testing.T) {
	status, stdout, stderr := bench(t, "connect -net sim -conns 7")
	require.Equal(t, exitOK, status, stderr)
	assert.Regexp(t, `failed +missing\n +connect +sim +200 B( +[\d.]+){3} +0 +0 +7 UC × 10 messages\n`, stdout)
	assert.Regexp(t, `\n +cm_timewait_exits +7 +7\n`, stdout)
	assert.Regexp(t, `\n +QPs left +0 +0\n`, stdout)
	assert.NotContains(t, stdout, "cm_sent_rej")
}
