package bell_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/bell"
)

func TestAnswersOnceEachInOrder(t *testing.T) {
	var board bell.Board[int]
	buttons := []*bell.Button[int]{{Owner: 0}, {Owner: 1}, {Owner: 2}}
	for _, i := range []int{2, 0, 2, 1} {
		board.Ring(buttons[i])
	}
	var got []int
	board.Answer(func(i int) {
		got = append(got, i)
		if i == 0 {
			board.Ring(buttons[0])
		}
	})
	assert.Equal(t, []int{2, 0, 1}, got)
	board.Answer(func(i int) { got = append(got, i) })
	assert.Equal(t, []int{2, 0, 1, 0}, got, "a ring during the visit is kept")
	assert.False(t, board.Ringing())
}
