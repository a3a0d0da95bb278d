package api

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheREADMEWorksAsPasted(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(readme), -1)
	require.Len(t, blocks, 2)
	run := func(verb, name, source string) (string, error) {
		dir := t.TempDir()
		file := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
		cmd := exec.CommandContext(t.Context(), "go", verb, file)
		cmd.Env = append(os.Environ(), "GOROCE_CAPTURES="+dir, "GOROCE_NET=", "GOROCE_SEED=")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	out, err := run("run", "main.go", blocks[0][1])
	require.NoError(t, err, out)
	assert.Equal(t, "hello\n", out)

	out, err = run("test", "send_test.go", blocks[1][1])
	require.NoError(t, err, out)

	out, err = run("test", "send_test.go", strings.Replace(blocks[1][1], "Recv(1, 0, 64)", "Recv(1, 0, 4)", 1))
	require.Error(t, err)
	shown := regexp.MustCompile(`(?m)^ +(send_test\.go:.*)$`).FindAllStringSubmatch(string(readme), -1)
	require.NotEmpty(t, shown)
	for _, line := range shown {
		assert.Contains(t, out, line[1])
	}
}
