//go:build linux && (amd64 || arm64)

package uverbs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// moderate counts the waits of each kind among 10,000, where program says what each finds.
func moderate(m *moderator, program func(how wait) (found int)) (waits [3]int) {
	for found := 1; waits[sleep]+waits[linger]+waits[pause] < 10_000; found = program(m.last) {
		m.choose(found)
		waits[m.last]++
	}
	return waits
}

func waitsForEach(how wait) int {
	if how == sleep {
		return 1
	}
	return 0
}

func TestAProgramThatWaitsForEachRequestIsRarelyDelayed(t *testing.T) {
	waits := moderate(new(moderator), waitsForEach)
	assert.Less(t, waits[linger]+waits[pause], 100)
}

func TestHalfOfAPingPongIsCaughtByLingering(t *testing.T) {
	for _, replies := range []bool{false, true} { // only one side has a processor while the thread runs
		m := new(moderator)
		moderate(m, waitsForEach)
		waits := moderate(m, func(how wait) int {
			if how == linger && !replies {
				return 0
			}
			replies = !replies
			return 1
		})
		assert.Greater(t, waits[linger], 4000)
		assert.GreaterOrEqual(t, waits[sleep], waits[linger]-1)
		assert.Less(t, waits[pause], 50)
	}
}

func TestAStreamIsTakenInBatchesUntilItEnds(t *testing.T) {
	m := new(moderator)
	moderate(m, waitsForEach)
	waits := moderate(m, func(how wait) int {
		if how == pause {
			return int(m.pauseTime / time.Microsecond)
		}
		return 1
	})
	assert.Greater(t, waits[pause], 8900)
	assert.True(t, m.streaming())
	assert.Equal(t, pauseBatch*time.Microsecond, m.pauseTime)

	assert.Equal(t, [3]int{sleep: 9999, pause: 1}, moderate(&moderator{}, func(wait) int { return 0 }))
	m.choose(0)
	assert.Equal(t, sleep, m.last)
	assert.False(t, m.streaming())
}
