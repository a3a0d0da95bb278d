package api

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheREADMEWorksAsPasted(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(readme), -1)
	require.Len(t, blocks, 2)
	run := func(files map[string]string, args ...string) (string, error) {
		dir := t.TempDir()
		for name, source := range files {
			args = append(args, filepath.Join(dir, name))
			require.NoError(t, os.WriteFile(args[len(args)-1], []byte(source), 0o600))
		}
		cmd := command(t.Context(), "go", args...)
		cmd.Env = append(cmd.Env, "GOROCE_CAPTURES="+dir)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	out, err := run(map[string]string{"main.go": blocks[0][1]}, "run")
	require.NoError(t, err, out)
	assert.Equal(t, "hello\n", out)

	out, err = run(map[string]string{ // in one binary, since linking takes most of the time
		"whole_test.go": strings.Replace(blocks[1][1], "func Test", "func TestWhole", 1),
		"send_test.go":  strings.Replace(blocks[1][1], "Recv(1, 0, 64)", "Recv(1, 0, 4)", 1),
	}, "test", "-v")
	require.Error(t, err)
	assert.Contains(t, out, "--- PASS: TestWhole")
	shown := regexp.MustCompile(`(?m)^ +(send_test\.go:.*)$`).FindAllStringSubmatch(string(readme), -1)
	require.NotEmpty(t, shown)
	for _, line := range shown {
		assert.Contains(t, out, line[1])
	}
}
