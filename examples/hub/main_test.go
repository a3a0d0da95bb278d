package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRunOverUDP(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(100, &out))
	require.Equal(t, "100 clients took 500 tickets\n", out.String())
}
