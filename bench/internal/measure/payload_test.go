package measure

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPayloadCheck(t *testing.T) {
	for _, size := range []int{1, 7, 8, 9, 67} {
		from := env{lines: make(chan []byte), src: make([]byte, size)}
		to := env{isServer: true, src: make([]byte, size), dst: make([]byte, size)}
		from.refill(42)
		to.refill(42)
		untouched := slices.Clone(to.dst)

		copy(to.dst, from.src)
		require.NoError(t, to.check(1))
		for i := range size {
			to.dst[i] = untouched[i]
			assert.ErrorContains(t, to.check(1), fmt.Sprintf("byte %d of %d", i, size), "one byte was not written")
			to.dst[i] = from.src[i]
		}

		copy(to.dst, to.src)
		assert.ErrorIs(t, to.check(1), errWrongData, "an end's own data")
		to.refill(1000)
		copy(to.dst, from.src)
		assert.ErrorIs(t, to.check(1), errWrongData, "an earlier round's data")
	}
}

func TestStamp(t *testing.T) {
	for _, size := range []int{1, 3, 8, 20} {
		message := make([]byte, size)
		body := message
		s := cutStamp(&body)
		assert.Len(t, body, max(size-8, 0))
		s.Set(0x1122334455667788)
		assert.Equal(t, byte(0x88), message[size-1])
		assert.NoError(t, s.Check(0x1122334455667788))
		assert.ErrorIs(t, s.Check(0x1122334455667789), errWrongData)
	}
}
