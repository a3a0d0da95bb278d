//go:build linux && (amd64 || arm64)

package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/transport/capture"
)

func TestACaptureOnStdoutMovesTheCommandsOutputToStderr(t *testing.T) {
	var text strings.Builder
	cmd := goroce(t, "-capture", "-", "sh", "-c", "echo one; echo two >&2")
	cmd.Stderr = &text
	file, err := cmd.Output()
	require.NoError(t, err, text.String())
	assert.Equal(t, "one\ntwo\n", text.String())
	assert.NoError(t, capture.Draw(io.Discard, bytes.NewReader(file)))
	assert.NoFileExists(t, filepath.Join(cmd.Dir, "-"))
}

func TestStdoutByAnotherNameIsStillTheCapturesAlone(t *testing.T) {
	cmd := goroce(t, "-capture", "/dev/stdout", "echo", "words of the command")
	file, err := cmd.Output()
	require.NoError(t, err)
	assert.NotContains(t, string(file), "words of the command")
	assert.NoError(t, capture.Draw(io.Discard, bytes.NewReader(file)))
}

func TestACaptureIsNotMixedWithStderr(t *testing.T) {
	for _, name := range []string{"-", "/dev/stderr"} {
		out, status := outcome(t, goroce(t, "-capture", name, "true"))
		assert.Equal(t, "exit status 125", status)
		assert.Contains(t, out, "stderr goes to the same place")
	}
	assert.NoError(t, goroce(t, "-capture", "-", "true").Run(), "both are /dev/null")
}

func TestACaptureWaitsForTheReaderOfANamedPipe(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	cmd := goroce(t, "-capture", pipe, "echo", "started")
	out, err := cmd.StdoutPipe()
	require.NoError(t, errors.Join(err, cmd.Start()))
	text, err := io.ReadAll(out) // to the end of the command
	require.NoError(t, err)
	assert.Equal(t, "started\n", string(text))

	file, err := os.ReadFile(pipe)
	require.NoError(t, errors.Join(err, cmd.Wait()))
	assert.NoError(t, capture.Draw(io.Discard, bytes.NewReader(file)))
}

func TestACaptureThatCannotBeWrittenFailsTheRun(t *testing.T) {
	out, status := outcome(t, goroce(t, "-capture", "/dev/full", "true"))
	assert.Equal(t, "exit status 125", status)
	assert.Regexp(t, "-capture: .*no space left", out)
}
