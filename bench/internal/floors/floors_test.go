package floors

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachFloorPassesItsOwnChecks(t *testing.T) {
	for name, floor := range map[string]func(time.Duration) (float64, error){
		"channel": ChanPingPong, "key": KeyCheck, "stream": OffloadedStream,
	} {
		t.Run(name, func(t *testing.T) {
			ns, err := floor(20 * time.Millisecond)
			if errors.Is(err, errors.ErrUnsupported) {
				t.Skip(err)
			}
			require.NoError(t, err)
			assert.Positive(t, ns)
		})
	}
}

func TestTheKeyFloorReallyChecks(t *testing.T) {
	var table keyTable
	table[7].Store(&region{key: 0x0742, pd: 3, access: 2, base: 100, length: 50})
	assert.True(t, table.allows(0x0742, 3, 2, 140, 10))
	assert.False(t, table.allows(0x0743, 3, 2, 140, 10), "key")
	assert.False(t, table.allows(0x0742, 4, 2, 140, 10), "PD")
	assert.False(t, table.allows(0x0742, 3, 4, 140, 10), "access")
	assert.False(t, table.allows(0x0742, 3, 2, 141, 10), "bounds")
}
