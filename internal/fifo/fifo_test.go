package fifo_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/fifo"
)

func TestOrderSurvivesGrowthWhileWrapped(t *testing.T) {
	var q fifo.Queue[int]
	in, out := 0, 0
	for range 100 {
		for range 3 {
			q.Push(in)
			in++
		}
		for range 2 {
			require.Equal(t, out, q.Front())
			require.Equal(t, out, q.Pop())
			out++
		}
		require.Equal(t, in-out, q.Len())
	}
}
