package measure

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWindow(t *testing.T) {
	for _, c := range []struct {
		Spec
		burst, depth, bytes int
	}{
		{Spec{Size: MiB, QPs: 1, Chain: 1}, 2, 8, 1 << 20},
		{Spec{Size: 64, QPs: 1, Chain: 1}, 64, 256, 64},
		{Spec{Size: 64, QPs: 1, Chain: 16}, 64, 256, 64},
		{Spec{Size: 64, QPs: 1, Chain: 1000}, 1000, 2000, 64},
		{Spec{Size: 64, QPs: 8, Chain: 1}, 32, 32, 8 * 64},
		{Spec{Size: 64 * KiB, QPs: 10000, Chain: 1}, 1, 1, 1 << 20},
		{Spec{Size: 256 * MiB, QPs: 10000, Chain: 4}, 4, 4, 256 << 20},
	} {
		w := newWindow(c.Spec)
		assert.Equal(t, []int{c.burst, c.depth, c.bytes}, []int{w.burst(), w.depth(), w.bytes()}, "%#v", c.Spec)
	}
}
