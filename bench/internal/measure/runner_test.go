package measure

import (
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// TestMain lets the test binary play the peer.
func TestMain(m *testing.M) {
	ServeIfChild()
	// Under the race detector each peer would otherwise take a second to exit.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestProgressFollowsSilence(t *testing.T) {
	var out strings.Builder
	r := Runner{Log: log.New(&out, "bench: ", 0), Stage: "round 1: ", Duration: 4 * time.Second}
	r.progress(Spec{Test: "keys"}, time.Second)
	r.LastOutput = r.LastOutput.Add(time.Hour)
	r.progress(Spec{Test: "keys"}, 2*time.Second)
	assert.Equal(t, "bench: round 1: keys: 25%\n", out.String())
}

func TestABusyHostDrawsAWarning(t *testing.T) {
	var out strings.Builder
	r := Runner{Log: log.New(&out, "", 0)}
	r.WarnIfBusy(1.95)
	assert.Empty(t, out.String())
	r.WarnIfBusy(0.8)
	assert.Contains(t, out.String(), "only 0.8 cores are free")
}
