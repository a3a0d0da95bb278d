package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommandLine(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	r, w := io.Pipe()
	served := make(chan error, 1)
	go func() {
		served <- run(ctx, "127.0.0.1:0", []string{"serve"}, w)
		w.Close()
	}()
	defer func() {
		stop()
		assert.NoError(t, <-served)
	}()
	line, err := bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	addr := strings.TrimSpace(strings.TrimPrefix(line, "serving on "))

	for _, step := range []struct{ command, out, err string }{
		{command: "get colour", err: `no such key: "colour"`},
		{command: "put colour blue"},
		{command: "get colour", out: "blue\n"},
		{command: "incr colour", err: `"colour" is "blue", not a number`},
		{command: "put colour " + strings.Repeat("x", 8192), err: "no room"},
		{command: "get colour", out: "blue\n"},
		{command: "del colour"},
		{command: "del colour", err: "no such key"},
		{command: "incr n", out: "1\n"},
		{command: "incr n", out: "2\n"},
		{command: "put n 9223372036854775807"},
		{command: "incr n", err: "not a number that can be incremented"},
		{command: "", err: "usage:"},
		{command: "put colour", err: "usage:"},
		{command: "list", err: "usage:"},
	} {
		var out strings.Builder
		err := run(ctx, addr, strings.Fields(step.command), &out)
		if step.err == "" {
			require.NoError(t, err, step.command)
		} else {
			require.ErrorContains(t, err, step.err, step.command)
		}
		assert.Equal(t, step.out, out.String(), step.command)
	}
	assert.ErrorContains(t, run(ctx, "10.0.0.256", []string{"serve"}, io.Discard), `-addr: verbs: look up "10.0.0.256"`)
}
