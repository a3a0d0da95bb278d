package main

import (
	"encoding/json"
	"flag"
	"io"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

// TestMain lets the test binary play the peer.
func TestMain(m *testing.M) {
	measure.ServeIfChild()
	// Under the race detector each peer would otherwise take a second to exit.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func bench(t *testing.T, line string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = run(t.Context(), strings.Fields(line), &out, &errOut)
	return status, out.String(), errOut.String()
}

// benchJSON requires a short run to succeed, and returns its results.
func benchJSON(t *testing.T, line string) []map[string]any {
	t.Helper()
	status, stdout, stderr := bench(t, line+" -duration 2ms -json")
	require.Equal(t, exitOK, status, stderr)
	assert.Regexp(t, `^(bench: (.*: \d+%|only .* cores are free.*)\n)*$`, stderr, "nothing but what a slow host causes")
	return parseLines(t, stdout)
}

// networks returns the values of -net that work on this system.
func networks() []string {
	if measure.SHM.Available() {
		return []string{"udp", "shm", "sim"}
	}
	return []string{"udp", "sim"}
}

func parseLines(t *testing.T, stdout string) (results []map[string]any) {
	t.Helper()
	for text := range strings.Lines(stdout) {
		var r map[string]any
		require.NoError(t, json.Unmarshal([]byte(text), &r), text)
		results = append(results, r)
	}
	return results
}

func TestEveryTestOnEveryNetwork(t *testing.T) {
	common := []string{"test", "net", "size", "mtu", "qps", "chain", "ns_per_op", "allocs_per_op", "resent_pkts"}
	latency, rate := []string{"p50_us", "p90_us", "p99_us", "p99_9_us", "max_us"}, []string{"gb_per_s", "mmsg_per_s"}
	for _, c := range []struct {
		test    string
		size    float64
		figures []string
	}{
		{"send_lat", 64, latency}, {"write_lat", 64, latency}, {"read_lat", 64, latency}, {"atomic_lat", 8, latency},
		{"send_bw", 1 << 20, rate}, {"write_bw", 1 << 20, rate}, {"read_bw", 1 << 20, rate},
	} {
		for _, net := range networks() {
			t.Run(c.test+"/"+net, func(t *testing.T) {
				results := benchJSON(t, c.test+" -net "+net)
				require.Len(t, results, 1)
				r := results[0]
				assert.ElementsMatch(t, slices.Concat(common, c.figures), slices.Collect(maps.Keys(r)))
				assert.Subset(t, r, map[string]any{"test": c.test, "net": net, "size": c.size})
				assert.Positive(t, r["ns_per_op"])
			})
		}
	}
}

func TestSocketsHaveTCPBesideThem(t *testing.T) {
	latency := "p50_us"
	if runtime.GOOS == "windows" { // whose clock cannot time one round trip
		latency = "ns_per_op"
	}
	for _, c := range []struct{ line, baseline, figure string }{
		{"socket_lat", "tcp_rr", latency}, {"socket_lat -size 600k", "tcp_rr", latency},
		{"socket_bw", "tcp_bw", "gb_per_s"}, {"socket_bw -size 9999", "tcp_bw", "gb_per_s"},
	} {
		for _, net := range networks() {
			t.Run(c.line+"/"+net, func(t *testing.T) {
				results := benchJSON(t, c.line+" -net "+net)
				require.Len(t, results, 2)
				assert.Subset(t, results[0], map[string]any{"test": strings.Fields(c.line)[0], "net": net})
				assert.Subset(t, results[1], map[string]any{"test": c.baseline, "net": "tcp", "size": results[0]["size"]})
				assert.Positive(t, results[0][c.figure])
				assert.Positive(t, results[1][c.figure])
			})
		}
	}
}

func TestAwkwardShapes(t *testing.T) {
	for _, line := range []string{
		"send_lat -size 1", "send_lat -size 4097 -qps 3",
		"write_lat -size 1", "write_lat -size 259 -mtu 256 -qps 3",
		"read_lat -size 3", "read_lat -size 64k -mtu 1024 -qps 3",
		"atomic_lat -size 8 -qps 3", "write_poll -size 99 -qps 3",
		"send_bw -size 1 -chain 7 -qps 3", "send_bw -size 100 -qps 300",
		"write_bw -size 64 -chain 1000", "write_bw -size 300kB -qps 5 -mtu 2048",
		"read_bw -size 999 -chain 16 -qps 2 -mtu 512",
	} {
		for _, net := range networks() {
			t.Run(line+"/"+net, func(t *testing.T) { assert.Len(t, benchJSON(t, line+" -net "+net), 1) })
		}
	}
}

func TestFlagsBeforeAndAfterTheTest(t *testing.T) {
	results := benchJSON(t, "-net SIM -qps 2 write_bw -size 2k -mtu 1k -chain 3")
	require.Len(t, results, 1)
	assert.Subset(t, results[0], map[string]any{"net": "sim", "size": 2048.0, "mtu": 1024.0, "qps": 2.0, "chain": 3.0})
}

func TestKeys(t *testing.T) {
	cmd, err := parseCommand(strings.Fields("keys -duration 2ms -json"))
	require.NoError(t, err)
	specs := cmd.plan[0].Specs
	require.Equal(t, measure.Spec{Test: "keys", Regions: 1e6}, specs[4])
	specs[4].Regions = 5000 // a million take seconds under the race detector
	var stdout strings.Builder
	require.NoError(t, cmd.execute(t.Context(), &stdout, io.Discard))
	results := parseLines(t, stdout.String())
	require.Len(t, results, 5)
	for i, want := range []map[string]any{
		{"regions": 1.0}, {"regions": 1.0, "checkers": 2.0}, {"regions": 1.0, "registering": true},
		{"regions": 1.0, "checkers": 2.0, "registering": true}, {"regions": 5000.0},
	} {
		assert.Positive(t, results[i]["ns_per_op"])
		maps.Copy(want, map[string]any{"test": "keys", "ns_per_op": results[i]["ns_per_op"], "allocs_per_op": results[i]["allocs_per_op"]})
		assert.Equal(t, want, results[i])
	}
}

func TestLossCausesResending(t *testing.T) {
	for _, net := range networks() {
		r := benchJSON(t, "write_bw -loss 5% -net "+net)[0]
		assert.Equal(t, 0.05, r["loss"])
		assert.Positive(t, r["resent_pkts"], net)
	}
}

func TestManyQPsGetASmallerMessage(t *testing.T) {
	for line, want := range map[string]measure.Size{
		"write_bw -qps 256": measure.MiB, "write_bw -qps 1000": 256 * measure.KiB, "read_bw -qps 10000": 16 * measure.KiB,
		"write_bw -qps 10000 -size 1M": measure.MiB, "send_lat -qps 10000": 64,
	} {
		cmd, err := parseCommand(strings.Fields(line))
		require.NoError(t, err)
		assert.Equal(t, want, cmd.plan[0].Specs[0].Size, line)
	}
	r := benchJSON(t, "write_bw -qps 500 -size 64 -rcvbuf 208k")[0]
	assert.EqualValues(t, 208*measure.KiB, r["rcvbuf"])
	assert.LessOrEqual(t, r["least_per_qp"], r["most_per_qp"])
}

func TestIdle(t *testing.T) {
	r := benchJSON(t, "idle")[0]
	assert.Positive(t, r["heap_bytes_per_qp"])
	assert.Subset(t, slices.Collect(maps.Keys(r)), []string{"idle_s", "client_cpu_us", "server_cpu_us"})
}

func TestBothProcessesWriteProfiles(t *testing.T) {
	t.Chdir(t.TempDir())
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	benchJSON(t, "socket_lat -cpuprofile cpu -memprofile mem")
	for _, name := range []string{"cpu", "cpu.server", "cpu.server2", "mem", "mem.server", "mem.server2"} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Positive(t, info.Size(), name)
	}
	status, _, stderr := bench(t, "send_lat -cpuprofile nowhere/cpu")
	assert.Equal(t, exitFailed, status)
	assert.Contains(t, stderr, "-cpuprofile: open nowhere/cpu")
}

func TestOverview(t *testing.T) {
	status, stdout, stderr := bench(t, "-duration 1ms")
	require.Equal(t, exitOK, status, stderr)
	var names []string
	for _, sec := range overview() {
		for _, s := range sec.Specs {
			names = append(names, s.Test)
		}
	}
	assert.Subset(t, names, []string{"send_lat", "write_bw", "udp_lat", "tcp_lat", "udp_bw", "tcp_bw", "memmove"})
	header, body, _ := strings.Cut(stdout, "\n")
	edge := utf8.RuneCountInString(header)
	var rows []string
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, " ") {
			rows = append(rows, strings.Fields(line)[0])
			assert.Regexp(t, `^\d\s$`, line[edge-1:edge+1], "the last figure ends under its heading: %q", line)
		}
	}
	assert.Equal(t, names, rows)
}

func TestBadCommandLines(t *testing.T) {
	for line, want := range map[string]string{
		"nonesuch":                            `unknown test "nonesuch": choose one of send_lat,`,
		"memmove":                             "unknown test",
		"send_lat write_lat":                  `unexpected argument "write_lat"`,
		"send_lat -nonesuch":                  "-nonesuch",
		"send_lat -net tcp":                   `-net is "tcp"`,
		"send_lat -size big":                  "such as 100, 64k or 1MiB",
		"send_lat -size 0":                    "want sizes from 1 B",
		"send_lat -size -1":                   "want a whole number of bytes",
		"send_lat -size 1.5M":                 "want a whole number of bytes",
		"send_lat 192.0.2.1":                  "put a host after -connect",
		"send_lat -qps many":                  "want a whole number",
		"send_lat -qps 99999999999999999999":  "too large",
		"send_lat -qps -99999999999999999999": "at least 1",
		"send_lat -duration 25h":              "at most 24h",
		"send_lat -procs 0":                   "at least 1",
		"send_lat -procs 5000":                "-procs is 5000",
		"send_lat -rcvbuf 0":                  "the receive buffer is 0 B",
		"send_lat -cpuprofile=":               "it is empty",
		"keys -net sim":                       "-net does not apply to keys, which takes -duration -json",
		"compare -rounds 5000":                "-rounds is 5000",
		"-listen a -json":                     "the client chooses",
		"send_lat -size 3G":                   "want sizes from 1 B to",
		"send_lat -mtu 1500":                  "not the MTU of the link",
		"send_lat -qps 0":                     "-qps: want a whole number, at least 1",
		"send_lat -chain 2":                   "one request outstanding",
		"send_lat -duration 0":                "want a positive time",
		"send_lat -duration 5":                "with a unit",
		"atomic_lat -size 64":                 "always moves 8 B",
		"write_bw -chain -1":                  "at least 1",
		"write_bw -qps 1000 -chain 1000":      "requests outstanding",
		"write_bw -qps 2000000000 -json":      "-qps is 2000000000",
		"connect -conns 0":                    "at least 1",
		"connect -conns 2000000":              "-conns is 2000000",
		"connect -type ud":                    `-type is "ud"`,
		"connect -iters 0":                    "at least 1",
		"connect -iters 1000000":              "-iters is 1000000",
		"connect -size 0":                     "from 1 B",
		"connect -size 65k":                   "use -type rc",
		"connect -type rc -size 200M":         "-size is 200 MiB",
		"connect -loss some":                  "such as 0.05 or 5%",
		"connect -loss 5":                     "-loss is 500%",
		"connect -loss 100%":                  "-loss is 100%",
		"connect -loss -0.1":                  "-loss is -10%",
		"connect -loss NaN":                   "-loss is NaN",
		"connect -net tcp":                    `-net is "tcp"`,
		"connect -qps 2":                      "-qps does not apply to connect",
		"connect -duration 1s":                "-duration does not apply to connect",
		"socket_bw -loss 5%":                  "-loss does not apply to socket_bw",
		"write_bw -loss 1":                    "-loss is 100%",
		"write_bw -rcvbuf 100":                "the receive buffer is 100 B",
		"write_bw -rcvbuf 1M -net sim":        "has no sockets",
		"send_lat -procs -1":                  "at least 1",
		"idle -qps 2":                         "-qps does not apply to idle",
		"socket_bw -qps 2":                    "-qps does not apply to socket_bw",
		"socket_lat -size 0":                  "from 1 B",
		"send_lat -size 1M..64":               "rising ranges",
		"send_lat -size 0..64":                "from 1 B",
		"send_lat -size 64,":                  "whole number",
		"atomic_lat -size 8..16":              "always moves 8 B",
		"send_lat -svg a.svg":                 "-svg does not apply to send_lat",
		"sweep -chain 2":                      "-chain does not apply to sweep",
		"sweep -mtu 3":                        "want 256, ",
		"compare -rounds 0":                   "at least 1",
		"compare -only (":                     "-only: ",
		"compare -only nonesuch":              "matches the work of no row",
		"compare -json -markdown":             "not both",
		"compare -connect a":                  "-connect does not apply to compare",
		"-listen :99":                         "it has no host",
		"-listen a -size 64":                  "the client chooses",
		"send_lat -listen a":                  "-listen takes no test",
		"send_lat -connect a:99999":           "up to 65535",
		"send_lat -connect a -net sim":        "for one host",
		"send_lat -connect a -net shm":        "for one host",
		"write_bw -rcvbuf 1M -net shm":        "has no sockets",
		"idle -net sim":                       "a process for each device",
		"send_lat -iters 5":                   "-iters does not apply to send_lat",
		"keys -qps 2":                         "-qps does not apply to keys",
		"-size 64":                            "-size does not apply to the overview",
		"-duration -1s":                       "want a positive time",
		"write_bw -size 9999999999999GiB":     "too large",
	} {
		status, stdout, stderr := bench(t, line)
		assert.Equal(t, exitUsage, status, line)
		assert.Empty(t, stdout, line)
		assert.Contains(t, stderr, want, line)
	}
}

func TestHelp(t *testing.T) {
	var flags []string
	newFlags(new(command), new(measure.Spec)).VisitAll(func(f *flag.Flag) { flags = append(flags, "\n  -"+f.Name+" ") })
	for _, line := range []string{"-h", "help", "send_lat --help"} {
		status, stdout, _ := bench(t, line)
		assert.Equal(t, exitOK, status)
		assert.Contains(t, stdout, "atomic_lat")
		assert.ElementsMatch(t, flags, regexp.MustCompile(`\n  -\w+ `).FindAllString(stdout, -1))
	}
}
