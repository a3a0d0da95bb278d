package measure

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachFloorPassesItsOwnChecks(t *testing.T) {
	for _, name := range []string{"chan_pingpong", "key_lockfree_2g", "udp_4k_gso_iovec_roce"} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t.Context(), Reference(name, OffloadedPacket))
			defer func() { assert.NoError(t, e.Close()) }()
			e.duration = 20 * time.Millisecond
			r, err := e.Run()
			if errors.Is(err, errors.ErrUnsupported) {
				t.Skip(err)
			}
			require.NoError(t, err)
			assert.Positive(t, r.Figures["ns_per_op"])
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
