package link

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDoorbellsAreAnsweredOnceEachInOrder(t *testing.T) {
	var list doorbellList
	var got []int
	bells := make([]Doorbell, 3)
	for i := range bells {
		bells[i].OnRing = func() {
			got = append(got, i)
			if len(got) == 2 {
				list.ring(&bells[i])
			}
		}
	}
	for _, i := range []int{2, 0, 2, 1} {
		list.ring(&bells[i])
	}
	list.answer()
	assert.Equal(t, []int{2, 0, 1}, got)
	list.answer()
	assert.Equal(t, []int{2, 0, 1, 0}, got, "a ring during the call is kept")
	assert.True(t, list.empty())
}
