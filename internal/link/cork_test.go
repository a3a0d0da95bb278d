package link

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// sends returns which of n posts, gap apart, are sent at once; then the program polls.
func sends(c *cork, now *Instant, n int, gap time.Duration) (sent []int) {
	for i := range n {
		*now = now.Add(gap)
		if !c.holds(*now) {
			sent, c.held = append(sent, i), 0
		}
	}
	c.endBurst()
	c.held = 0
	return sent
}

func TestCork(t *testing.T) {
	var c cork
	var now Instant
	const quickly = 100 * time.Nanosecond
	for range 3 {
		assert.Equal(t, []int{0}, sends(&c, &now, 1, quickly), "a ping-pong")
		assert.Equal(t, []int{0, 1, 2}, sends(&c, &now, 3, quickly), "a short burst")
	}
	assert.Len(t, sends(&c, &now, 50, 10*time.Microsecond), 50, "posts with pauses")
	assert.Equal(t, []int{0, 1, 2, 66}, sends(&c, &now, 100, quickly), "a long burst")
	assert.Equal(t, []int{0, 64}, sends(&c, &now, 100, quickly), "and another")
	assert.Equal(t, []int{0, 7, 14}, sends(&c, &now, 20, 4*time.Microsecond), "none waits long")
	assert.Equal(t, []int{0}, sends(&c, &now, 1, quickly), "a lone message after a burst")
	sends(&c, &now, 100, quickly)
	now = now.Add(time.Millisecond)
	assert.Equal(t, []int{0, 1, 2}, sends(&c, &now, 3, quickly), "a short burst, some time after a long one")
}
