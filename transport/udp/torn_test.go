//go:build !race

package udp_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// A program may send memory that it is still changing, as a live migration does.
// A card then sends torn data, with a good ICRC.
func TestSourceThatChangesInFlight(t *testing.T) {
	a, b := rig.NewPair(t, rig.UDP(udp.Config{}), rig.Options{})
	var stop atomic.Bool
	var storer sync.WaitGroup
	defer storer.Wait()
	defer stop.Store(true)
	storer.Go(func() {
		for i := 0; !stop.Load(); i++ {
			a.Buf[i%16*4096]++
		}
	})
	for range 50 {
		a.Post(a.WR(1, verbs.OpWrite, len(a.Buf), b))
		a.Done(1)
	}
	assert.Zero(t, b.Counter("drop_icrc"))
}
