package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWindow(t *testing.T) {
	for _, c := range []struct {
		spec                spec
		burst, depth, bytes int
	}{
		{spec{Size: mib, QPs: 1, Chain: 1}, 2, 8, 1 << 20},
		{spec{Size: 64, QPs: 1, Chain: 1}, 64, 256, 64},
		{spec{Size: 64, QPs: 1, Chain: 16}, 64, 256, 64},
		{spec{Size: 64, QPs: 1, Chain: 1000}, 1000, 2000, 64},
		{spec{Size: 64, QPs: 8, Chain: 1}, 32, 32, 8 * 64},
		{spec{Size: 64 * kib, QPs: 10000, Chain: 1}, 1, 1, 1 << 20},
		{spec{Size: 256 * mib, QPs: 10000, Chain: 4}, 4, 4, 256 << 20},
	} {
		w := newWindow(c.spec)
		assert.Equal(t, []int{c.burst, c.depth, c.bytes}, []int{w.burst(), w.depth(), w.bytes()}, "%#v", c.spec)
	}
}
