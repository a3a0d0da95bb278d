package link_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// A test's own faults and recorder lie beneath those of verbstest.
func stacked(t *testing.T) (a, b *verbstest.End, faults *fault.Network, recorder *capture.Network) {
	recorder = capture.New(sim.New(nil), nil)
	net, faults := rig.Net{Network: recorder}.Faulty(1)
	a, b = verbstest.NewPair(t, &verbstest.Config{Network: net.Network})
	return a, b, faults, recorder
}

func TestALossReachesEveryRecorderBeneath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _, recorder := stacked(t)
		a.Net.Faults.Add(fault.Rule{Count: 1, Do: fault.Drop()})
		a.Post(a.WR(1, verbs.OpWrite, 1, b))
		a.Done(1)
		assert.Contains(t, recorder.Ladder(10), "[dropped]")
	})
}

func TestACrashShowsThroughEveryLayer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, faults, _ := stacked(t)
		ack := faults.Add(fault.Rule{Match: fault.Match{From: b.Dev.Addr()}, Do: fault.Delay(time.Hour)})
		a.Post(a.WR(1, verbs.OpWrite, 1, b))
		assert.Equal(t, 1, ack.Hits())
		a.Net.Crash(b.Dev)
		a.Expect(1, verbs.StatusRetryExceeded)
	})
}
