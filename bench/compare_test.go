package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

func TestCompare(t *testing.T) {
	status, stdout, stderr := bench(t, "compare -json -duration 1ms -rounds 2 -only ^In.process|key$|^1.MiB.WRITEs$|Fetch")
	require.Equal(t, exitOK, status, stderr)
	beside := map[string]string{}
	for line := range strings.Lines(stdout) {
		var r Ratio
		require.NoError(t, json.Unmarshal([]byte(line), &r))
		beside[r.Work] = r.Beside
		assert.Len(t, r.Goroce.Rounds, 2)
		assert.Positive(t, r.Goroce.Median)
		if r.Other != nil {
			assert.InEpsilon(t, (r.Goroce.Rounds[0]/r.Other.Rounds[0]+r.Goroce.Rounds[1]/r.Other.Rounds[1])/2, *r.Ratio, 1e-3)
		}
	}
	assert.Len(t, beside, 5)
	assert.Subset(t, beside, map[string]string{
		"In process, 64 B WRITE posted and polled": "chan_pingpong", "In process, 1 MiB WRITEs": "memmove_1m",
		"Check of one hot key": "key_lockfree_2g", "Fetch-add, round trip": "",
	})
}

func TestBothSidesOfABusyRowAreBusy(t *testing.T) {
	ratios := benchJSON(t, "compare -rounds 1 -only ^Busy")
	require.Len(t, ratios, 2)
	for _, r := range ratios {
		for _, side := range []string{"goroce", "other"} {
			assert.Subset(t, r[side].(map[string]any)["spec"], map[string]any{"busy": true}, side)
		}
	}
}

func TestSweepDrawsAChart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "sweep.svg")
	results := benchJSON(t, "sweep -net sim -size 64k,256k -rounds 2 -svg "+file)
	require.Len(t, results, 8)
	assert.Subset(t, results[1], map[string]any{"test": "send_lat", "size": float64(256 * measure.KiB)})
	assert.Subset(t, results[2], map[string]any{"test": "write_bw", "size": float64(64 * measure.KiB)})
	svg, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(svg), ">128 KiB<")
	assert.NotContains(t, string(svg), "UCX")

	status, stdout, stderr := bench(t, "sweep -svg "+filepath.Join(file, "nowhere"))
	assert.Equal(t, exitFailed, status)
	assert.Empty(t, stdout, "nothing was run")
	assert.Contains(t, stderr, "-svg: open ")
}
