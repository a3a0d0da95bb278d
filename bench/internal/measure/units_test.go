package measure

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestByteSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "100": 100, "7B": 7, "64k": 65536, "64K": 65536, "1MiB": 1 << 20, "1m": 1 << 20, "2G": 1 << 31, "3MB": 3e6,
	} {
		var got, again Size
		assert.NoError(t, got.Set(text))
		assert.Equal(t, want, got, text)
		assert.NoError(t, again.Set(got.String()))
		assert.Equal(t, want, again, "%s, printed and read back", text)
	}
	for _, text := range []string{"", "k", "-1", "1.5M", "1kk", "0x10", "99999999999999999999", "9000000000G"} {
		assert.Error(t, new(Size).Set(text), text)
	}
}

func TestSizeList(t *testing.T) {
	var l Sizes
	assert.NoError(t, l.Set("1k,100..500,200"))
	assert.Equal(t, Sizes{100, 200, 400, KiB}, l)
}
