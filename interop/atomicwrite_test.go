//go:build interop && linux

package interop

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

func TestAtomicWrite(t *testing.T) {
	for _, f := range families {
		bothWays(t, f.name, setup{family: f, mtu: verbs.MTU1024}, func(t *testing.T, with setup) {
			const size = 64
			p := with.connect(t, size)
			ours, theirs := p.randomize(size)
			target := p.responder.region()
			for _, offset := range []int{8, 40} {
				word := remote{target.addr + uint64(offset), target.rkey}
				require.Equal(t, verbs.StatusSuccess, p.try(t, aimed(verbs.OpAtomicWrite, offset+8, 8, word)))
				copy(theirs[offset:][:8], ours[offset+8:])
			}
			// The PSNs of both sides still agree.
			require.Equal(t, verbs.StatusSuccess, p.try(t, aimed(verbs.OpRead, 0, 16, target)))
			copy(ours[:16], theirs)

			target.rkey ^= 1
			require.Equal(t, verbs.StatusRemoteAccess, p.try(t, aimed(verbs.OpAtomicWrite, 24, 8, target)))
			p.requireMemory(t, ours, theirs)
		})
	}
}
