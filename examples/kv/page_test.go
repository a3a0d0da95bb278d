package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPageDecodesOnlyIfWhole(t *testing.T) {
	want := entries{"": "empty key", "empty value": "", "\x00\xff": "\xff\x00"}
	page, err := want.encode(100)
	require.NoError(t, err)
	got, err := decode(append(page, "left by an older version"...))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	for n := range page {
		_, err := decode(page[:n])
		assert.ErrorIs(t, err, errDamaged, "%d bytes", n)
	}
}
