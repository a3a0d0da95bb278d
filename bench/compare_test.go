package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCompare(t *testing.T) {
	status, stdout, stderr := bench(t, "compare -json -duration 1ms -rounds 2 -only process|key$|^1.MiB.WRITEs$|Fetch")
	require.Equal(t, exitOK, status, stderr)
	beside := map[string]string{}
	for line := range strings.Lines(stdout) {
		var r ratio
		require.NoError(t, json.Unmarshal([]byte(line), &r))
		beside[r.Work] = r.Beside
		assert.Len(t, r.Goroce.Rounds, 2)
		assert.Positive(t, r.Goroce.Median)
		if r.Other != nil {
			assert.InEpsilon(t, r.Goroce.Median/r.Other.Median, *r.Ratio, 1e-3)
		}
	}
	assert.Len(t, beside, 5)
	assert.Subset(t, beside, map[string]string{
		"In process, 64 B WRITE posted and polled": "chan_pingpong", "In process, 1 MiB WRITEs": "memmove_1m",
		"Check of one hot key": "key_lockfree_2g", "Fetch-add, round trip": "",
	})
}

func TestEveryComparisonCanBeRun(t *testing.T) {
	for _, row := range comparisons() {
		for _, s := range []spec{row.ours.spec, row.beside.spec} {
			if _, outside := outsiders[s.Test]; !outside && s.Test != "" {
				require.NotNil(t, findAny(s.Test), row.ours.name)
			}
			if s.QPs > 0 {
				assert.NoError(t, s.validate(findAny(s.Test)), row.ours.name)
			}
		}
	}
}

func TestRatiosAreOfMedians(t *testing.T) {
	of := func(name string) reading { return reading{name, spec{Test: name}, meanTime} }
	outcomes := map[spec][]outcome{}
	for name, times := range map[string][]float64{"a": {9, 100, 3}, "b": {2, 4}, "c": {5}} {
		for _, ns := range times {
			outcomes[spec{Test: name}] = append(outcomes[spec{Test: name}], result{NsPerOp: ns})
		}
	}
	ratios := summarize([]comparison{
		{of("a"), of("absent")}, {of("a"), of("b")}, {of("c"), of("absent")}, {of("c"), of("gone")}, {of("absent"), of("b")},
	}, outcomes)
	for markdown, want := range map[bool]string{
		false: "Work  goroce   Beside  Its figure  Ratio\n" +
			"a     9.00 ns  b       3.00 ns     3.00\n" +
			"c     5.00 ns  -       -           -\n",
		true: "| Work | goroce | Beside | Its figure | Ratio |\n| --- | --: | --- | --: | --: |\n" +
			"| a | 9.00 ns | b | 3.00 ns | 3.00 |\n| c | 5.00 ns | - | - | - |\n",
	} {
		var out strings.Builder
		require.NoError(t, (&command{markdown: markdown}).printRatios(&out, ratios))
		assert.Equal(t, want, out.String())
	}
}

func TestSweepDrawsAChart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "sweep.svg")
	results := benchJSON(t, "sweep -net sim -size 64k,256k -rounds 2 -svg "+file)
	require.Len(t, results, 8)
	assert.Subset(t, results[1], map[string]any{"test": "send_lat", "size": float64(256 * kib)})
	assert.Subset(t, results[2], map[string]any{"test": "write_bw", "size": float64(64 * kib)})
	svg, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(svg), ">128 KiB<")
	assert.NotContains(t, string(svg), "UCX")

	status, stdout, stderr := bench(t, "sweep -svg "+filepath.Join(file, "nowhere"))
	assert.Equal(t, exitFailed, status)
	assert.Empty(t, stdout, "nothing was run")
	assert.Contains(t, stderr, "-svg: open ")
}

func TestProgressFollowsSilence(t *testing.T) {
	var out strings.Builder
	j := journal{w: &out, stage: "round 1: "}
	j.progress(spec{Test: "keys"}, time.Second, 4*time.Second)
	j.last = j.last.Add(time.Hour)
	j.progress(spec{Test: "keys"}, 2*time.Second, 4*time.Second)
	assert.Equal(t, "bench: round 1: keys: 25%\n", out.String())
}

func TestABusyHostDrawsAWarning(t *testing.T) {
	var out strings.Builder
	j := journal{w: &out}
	j.warnIfBusy(1.95)
	assert.Empty(t, out.String())
	j.warnIfBusy(0.8)
	assert.Contains(t, out.String(), "only 0.8 cores are free")
}
