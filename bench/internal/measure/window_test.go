package measure

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/bench/internal/spec"
)

func TestWindow(t *testing.T) {
	for _, c := range []struct {
		spec.Spec
		burst, depth, bytes int
	}{
		{spec.Spec{Size: spec.MiB, QPs: 1, Chain: 1}, 2, 8, 1 << 20},
		{spec.Spec{Size: 64, QPs: 1, Chain: 1}, 64, 256, 64},
		{spec.Spec{Size: 64, QPs: 1, Chain: 16}, 64, 256, 64},
		{spec.Spec{Size: 64, QPs: 1, Chain: 1000}, 1000, 2000, 64},
		{spec.Spec{Size: 64, QPs: 8, Chain: 1}, 32, 32, 8 * 64},
		{spec.Spec{Size: 64 * spec.KiB, QPs: 10000, Chain: 1}, 1, 1, 1 << 20},
		{spec.Spec{Size: 256 * spec.MiB, QPs: 10000, Chain: 4}, 4, 4, 256 << 20},
	} {
		w := newWindow(c.Spec)
		assert.Equal(t, []int{c.burst, c.depth, c.bytes}, []int{w.burst(), w.depth(), w.bytes()}, "%#v", c.Spec)
	}
}
