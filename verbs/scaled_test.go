package verbs_test

import (
	"testing"
	"testing/synctest"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
)

// The race detector makes tests ten times slower, and finds what it can in few
// repetitions. The run without it does the full amount.

func scaled(full, underRace int) int {
	if raceDetector {
		return underRace
	}
	return full
}

// widely is rig.Everywhere for a test that has many cases, none of which is about the
// network. Under the race detector it takes one fabric and one UDP path.
func widely(t *testing.T, test func(*testing.T, rig.Net)) {
	if !raceDetector {
		rig.Everywhere(t, test)
		return
	}
	t.Run("sim-watched", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, rig.Sim().Watched(t)) }) })
	t.Run("udp4", func(t *testing.T) { test(t, rig.UDP(udp.Config{})) })
}
