package timers_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/timers"
)

func TestABubbleIsKnownHoweverOldItIs(t *testing.T) {
	assert.False(t, timers.InBubble())
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(50 * 365 * 24 * time.Hour)
		assert.True(t, timers.InBubble())
	})
}
