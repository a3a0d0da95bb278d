package api

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
)

// released has frozen copies of what users were given. See its README.
const released = "./testdata/released/"

// command returns a process that takes none of verbstest's settings from this one.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "GOROCE_NET=", "GOROCE_SEED=")
	return cmd
}

// output runs a process that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%v\n%s%s", cmd, out, &stderr)
	return string(out)
}

func TestReleasedGuidesPass(t *testing.T) {
	t.Parallel()
	out := output(t, command(t.Context(), "go", "test", "-v", released+"guides"))
	assert.Equal(t, 17, strings.Count(out, "\n--- PASS: "), out)
}

// It needs rdma-core to run, so it is only compiled.
func TestReleasedTestOfACServerCompiles(t *testing.T) {
	t.Parallel()
	out := output(t, command(t.Context(), "go", "list", "-export", "-test", "-tags=interop", released+"examples/cserver"))
	assert.Contains(t, out, "cserver.test")
}

// programs runs the executables in a directory. They end with the test.
type programs struct {
	*testing.T
	dir string
}

func (p programs) command(name string, args []string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(p.Context(), rig.LongestWait)
	p.Cleanup(cancel)
	return command(ctx, filepath.Join(p.dir, name), args...)
}

func (p programs) run(name string, args ...string) string {
	p.Helper()
	return output(p.T, p.command(name, args))
}

// serve starts a server, and returns the groups of the first line that matches ready.
func (p programs) serve(ready, name string, args ...string) []string {
	p.Helper()
	cmd, pattern := p.command(name, args), regexp.MustCompile(ready)
	cmd.Stderr = os.Stderr
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	require.NoError(p, cmd.Start())
	p.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	for lines.Scan() {
		if match := pattern.FindStringSubmatch(lines.Text()); match != nil {
			return match[1:]
		}
	}
	p.Fatalf("%v has ended without printing %q", cmd, ready)
	return nil
}

func TestReleasedProgramsRun(t *testing.T) {
	t.Parallel()
	const anyPort = "127.0.0.1:0"
	dir := t.TempDir()
	output(t, command(t.Context(), "go", "build", "-ldflags=-s -w", "-o", dir, released+"..."))
	for name, test := range map[string]func(programs){
		"readme": func(p programs) { assert.Equal(p, "hello\n", p.run("readme")) },
		"bulk":   func(p programs) { assert.Contains(p, p.run("bulk", "-rotations", "10"), "80 transfers verified") },
		"hub":    func(p programs) { assert.Equal(p, "20 clients took 100 tickets\n", p.run("hub", "-clients", "20")) },
		"incast": func(p programs) { assert.Regexp(p, `(?s)Tail drop .*PFC .*DCQCN `, p.run("incast")) },
		"kv": func(p programs) {
			addr := p.serve(`serving on (\S+)`, "kv", "-addr", anyPort, "serve")[0]
			p.run("kv", "-addr", addr, "put", "colour", "blue")
			assert.Equal(p, "blue\n", p.run("kv", "-addr", addr, "get", "colour"))
			assert.Equal(p, "1\n", p.run("kv", "-addr", addr, "incr", "visits"))
		},
		"pingpong": func(p programs) {
			port := p.serve(`on TCP .*:(\d+)`, "pingpong", "-addr", anyPort, "-n", "10", "-p", "0")[0]
			assert.Contains(p, p.run("pingpong", "-addr", anyPort, "-n", "10", "-p", port, "127.0.0.1"), "10 rounds of 4096 bytes")
		},
		"rping": func(p programs) {
			at := p.serve(`listening on (\S+)/(\d+)`, "rping", "-s", "-a", anyPort)
			assert.Contains(p, p.run("rping", "-c", "-V", "-C10", "-I", anyPort, "-a", at[0], "-p", at[1]), "10 pings of 64 bytes")
		},
		"http": func(p programs) {
			url := p.serve(`serving (\S+)`, "http", "-addr", anyPort)[0]
			var dialer rsocket.Dialer
			client := http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}, Timeout: rig.LongestWait}
			response, err := client.Get(url)
			require.NoError(p, err)
			defer response.Body.Close()
			assert.Contains(p, string(must(io.ReadAll(response.Body))), "This page came over RDMA")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(programs{t, dir})
		})
	}
}
