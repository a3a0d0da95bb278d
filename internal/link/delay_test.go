package link

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADelayLineKeepsCopiesInOrder(t *testing.T) {
	var line DelayLine
	var got []string
	p := packet(toB, 0)
	p.Payload = []byte("a")
	for _, at := range []Instant{30, 10, 20, 10} {
		require.NoError(t, line.Hold(at, &p, func(now Instant, one []Packet) { got = append(got, fmt.Sprintf("%s%d", one[0].Payload, now)) }))
		p.Payload[0]++
	}
	line.Release(19, 19)
	assert.Equal(t, []string{"b19", "d19"}, got)
	assert.EqualValues(t, 20, line.Deadline())
	line.Release(19, Never)
	assert.Equal(t, []string{"b19", "d19", "c19", "a19"}, got)
	assert.Equal(t, Never, line.Deadline())
}
