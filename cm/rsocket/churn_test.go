package rsocket_test

import (
	"errors"
	"flag"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
)

var churn = flag.Bool("churn", false, "run TestHeapLevelsOff, which makes a million connections")

// A connection has two keys on each device, which rest for 2^20 registrations. So the
// heap grows for four of these rounds, and the fifth finishes any growth by doubling.
func TestHeapLevelsOff(t *testing.T) {
	if !*churn {
		t.Skip("takes minutes; give -churn")
	}
	const rounds, growing, each, slack = 8, 5, 1 << 17, 256 * kib
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, rig.Sim(), &rsocket.Config{ReceiveBuffer: 4 * kib, SendBuffer: 4 * kib})
		first, _ := inUse()
		var level int64
		for round := 1; round <= rounds; round++ {
			for i := range each {
				a, b := s.pair()
				require.NoError(t, errors.Join(writeError(a, 1), readError(b), a.Close(), b.Close()))
				if i%256 == 255 {
					time.Sleep(time.Minute) // for timewait
				}
			}
			heap, _ := inUse()
			t.Logf("%d connections: heap %+d KiB", round*each, (heap-first)/kib)
			if round <= growing {
				level = heap
			} else {
				assert.LessOrEqual(t, heap, level+slack)
			}
		}
	})
}
