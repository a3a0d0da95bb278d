package link

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDoorbellsAreAnsweredOnceEachInOrder(t *testing.T) {
	var list doorbellList
	var got []int
	bells := make([]Doorbell, 3)
	for i := range bells {
		bells[i].Tail, bells[i].OnRing = new(atomic.Uint32), func(uint32) {
			got = append(got, i)
			if len(got) == 2 {
				list.ring(&bells[i])
			}
		}
	}
	for _, i := range []int{2, 0, 2, 1} {
		list.ring(&bells[i])
	}
	list.take()
	list.answer()
	assert.Equal(t, []int{2, 0, 1}, got)
	list.take()
	list.answer()
	assert.Equal(t, []int{2, 0, 1, 0}, got, "a ring during the call is kept")
	assert.False(t, list.waiting())
}

func TestWhatIsPostedAfterADoorbellIsTakenWaitsForTheNextRing(t *testing.T) {
	var list doorbellList
	var got []uint32
	b := Doorbell{Tail: new(atomic.Uint32), OnRing: func(tail uint32) { got = append(got, tail) }}
	post := func() {
		b.Tail.Add(1)
		list.ring(&b)
	}
	post()
	list.take()
	post()
	list.answer()
	assert.Equal(t, []uint32{1}, got)
	list.take()
	list.answer()
	assert.Equal(t, []uint32{1, 2}, got)
}
