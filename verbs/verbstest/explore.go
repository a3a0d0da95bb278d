package verbstest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goroce/goroce/internal/timers"
)

// Explore runs test once for each seed from 1 to seeds, in virtual time. The networks that it makes
// with its t have that seed and [Config.Jitter], so each run has another of the timings that a card
// may have. Explore stops at the first that fails, and prints its seed. It also prints one that runs
// for long, and with go test -v each as it begins.
//
//	verbstest.Explore(t, 100, func(t *testing.T) {
//		a, b := verbstest.NewPair(t, nil)
//		...
//	})
//
// With GOROCE_SEED set to a number it runs only that seed, and with "random" it starts from a random
// one. test runs under synctest.Test, and has its limits: no sockets, t.Run or t.Parallel, and time
// stands still while any goroutine spins or waits for a mutex.
func Explore(t *testing.T, seeds int, test func(t *testing.T)) {
	given(t).Helper()
	first, err := chooseSeed(1, "")
	switch {
	case err != nil:
		t.Fatalf("verbstest: %v", err)
	case seeds < 1:
		t.Fatalf("verbstest: Explore: seeds is %d, not positive", seeds)
	case test == nil:
		t.Fatalf("verbstest: Explore: test is nil")
	case timers.InBubble():
		t.Fatalf("verbstest: Explore makes its own synctest bubbles: call it outside one")
	case getenv("GOROCE_SEED") != "" && getenv("GOROCE_SEED") != "random":
		seeds = 1
	}
	for i := range uint64(seeds) {
		(&exploration{seed: first + i, outer: t}).run(t, test)
	}
}

// longRun is real time.
const longRun = 5 * time.Second

// An exploration is one run of [Explore].
type exploration struct {
	seed   uint64
	outer  *testing.T
	joined atomic.Bool
}

// explorations has those under way, by the names of their tests.
var explorations sync.Map

// explorationOf returns nil outside [Explore]. It goes by the name, which a wrapper of t has too.
func explorationOf(t TB) *exploration {
	v, _ := explorations.Load(t.Name())
	e, _ := v.(*exploration)
	return e
}

// join returns the seed for a network.
func (e *exploration) join() uint64 {
	e.joined.Store(true)
	return e.seed
}

func (e *exploration) run(t *testing.T, test func(*testing.T)) {
	t.Helper()
	explorations.Store(t.Name(), e)
	defer explorations.Delete(t.Name())
	var passed, skipped bool
	report := fmt.Sprintf("verbstest: Explore: seed %d is the first to fail; to replay: %s", e.seed, replayCommand(t.Name(), e.seed, false))
	if testing.Verbose() { // a panic in another goroutine leaves no chance to say it afterwards
		t.Logf("verbstest: Explore: seed %d", e.seed)
	}
	defer time.AfterFunc(longRun, func() { // a hang ends the process too, at go test's timeout
		fmt.Printf("verbstest: Explore: seed %d has run for %v, and may hang; to replay: %s\n", e.seed, longRun, replayCommand(t.Name(), e.seed, false))
	}).Stop()
	defer func() { // a failure or a deadlock ends this goroutine
		if !passed {
			t.Log(report)
		}
	}()
	synctest.Test(t, func(inner *testing.T) {
		defer func() {
			if v := recover(); v != nil { // it ends the process, and t's log with it
				fmt.Println(report)
				panic(v)
			}
			skipped = inner.Skipped() && !inner.Failed()
		}()
		test(inner)
	})
	passed = true
	switch {
	case skipped:
		t.SkipNow()
	case !e.joined.Load():
		t.Fatalf("verbstest: Explore: the test has made no network with NewNet or NewPair, so there is nothing to vary")
	}
}
