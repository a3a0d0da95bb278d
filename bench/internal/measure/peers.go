// Package peers runs the benchmark programs of UCX and libfabric, and those of perftest
// under goroce run, between two processes of one Linux host. It installs nothing.
package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/goroce/goroce/bench/internal/spec"
)

// The programs of the peers.
const (
	UCXProgram       = "ucx_perftest"
	LibfabricProgram = "fi_pingpong"
)

// Paths has the paths of programs, by their names.
type Paths map[string]string

// FindPeers returns the paths of the programs that are installed, and says which are not.
func FindPeers(out *log.Logger) (paths Paths, _ error) {
	if runtime.GOOS != "linux" {
		out.Print("UCX and libfabric are left out: -peers works on Linux only")
		return nil, nil
	}
	paths = Paths{}
	for _, p := range []struct{ name, program string }{{"UCX", UCXProgram}, {"libfabric", LibfabricProgram}} {
		variable := "GOROCE_" + strings.ToUpper(p.program)
		path, err := exec.LookPath(cmp.Or(os.Getenv(variable), p.program))
		switch {
		case err == nil:
			paths[p.program] = path
		case os.Getenv(variable) != "":
			return nil, fmt.Errorf("%s: %w", variable, err)
		default:
			out.Printf("%s is left out: %s is not on PATH, and %s does not name it", p.name, p.program, variable)
		}
	}
	return paths, nil
}

// Run runs the program for very roughly d, with the size and the network of s. For UCX, test is
// such as tag_lat, and may be followed by flags. The latency is half the round trip of a ping-pong,
// and otherwise the time of one operation: libfabric gives the mean, and the others the median.
func (paths Paths) Run(ctx context.Context, program, test string, s spec.Spec, d time.Duration) (latencyUS, nsPerOp float64, _ error) {
	port, err := freePort()
	if err != nil {
		return 0, 0, err
	}
	// The programs want a count, so the time is divided by a guess at the cost of one.
	iterations := func(each time.Duration) int64 { return max(int64(d/each), 10) }
	p, size := pair{Path: paths[program], Port: port, limit: 30*time.Second + 10*d}, int64(s.Size)
	switch program {
	case SendLatProgram:
		// The last columns are the median, the mean, the deviation and two percentiles.
		row, err := p.perftest(paths, size, iterations(100*time.Microsecond)).run(ctx, 5, 4)
		return row[0], row[1] * 1e3, err
	case WriteBWProgram:
		// The last columns are the mean in Gb/s, and the rate.
		row, err := p.perftest(paths, size, iterations(10*time.Microsecond+time.Duration(size/2))).run(ctx, 2)
		return 0, float64(8*size) / row[0], err
	case UCXProgram:
		transports, n := "tcp", iterations(10*time.Microsecond+time.Duration(size/3))
		if s.Net == spec.SHM { // UCX makes the connection over TCP
			transports, n = "posix,cma,tcp", iterations(300*time.Nanosecond+time.Duration(size/6))
		}
		p.env = []string{"UCX_TLS=" + transports, "UCX_NET_DEVICES=lo"}
		p.Server = fmt.Sprintf("-p %d", port)
		p.Client = fmt.Sprintf("127.0.0.1 -p %d -t %s -s %d -n %d -w %d -f", port, test, size, n, n/10)
		// The columns are the iterations, three of latency, two of bandwidth and two of rate.
		row, err := p.run(ctx, 7, 1)
		return row[0], 1e9 / row[1], err
	}
	both := fmt.Sprintf("-p udp;ofi_rxd -e rdm -d lo -S %d -I %d", size, iterations(25*time.Microsecond+time.Duration(size*10)))
	p.Server, p.Client = fmt.Sprintf("%s -B %d", both, port), fmt.Sprintf("%s -P %d 127.0.0.1", both, port)
	// The last columns are microseconds a transfer, and transfers a microsecond.
	row, err := p.run(ctx, 2)
	return row[0], row[0] * 1e3, err
}

// A pair is a program as a server and as its client. The exported fields are those that
// a process inside goroce run is told.
type pair struct {
	Path           string
	Server, Client string // their arguments
	Port           int

	env    []string
	goroce string // its path, if both are to be in one run of it
	limit  time.Duration
}

// run returns columns of the client's last row of figures, counted from the right and
// from 1. They are zero after an error. Neither process outlives the call.
func (p pair) run(ctx context.Context, columns ...int) ([]float64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, p.limit, fmt.Errorf("gave up after %v: it needs two idle cores", p.limit))
	defer cancel()
	out, err := p.output(ctx)
	if err == nil {
		for _, line := range slices.Backward(strings.Split(out, "\n")) {
			if row := parseColumns(strings.Fields(line), columns); row != nil {
				return row, nil
			}
		}
		err = errors.New("no figures in its output")
	}
	tail := strings.TrimSpace(out[max(len(out)-300, 0):])
	return make([]float64, len(columns)), fmt.Errorf("%s: %w; it printed %q", p.Path, cmp.Or(context.Cause(ctx), err), tail)
}

// output returns what the client printed, or else the server that failed.
func (p pair) output(ctx context.Context) (string, error) {
	if p.goroce != "" {
		return p.outputInRun(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	run := func(args string) (string, error) {
		cmd := exec.CommandContext(ctx, p.Path, strings.Fields(args)...)
		cmd.Env, cmd.WaitDelay = append(os.Environ(), p.env...), time.Second
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	var serverOut string
	exited := make(chan error, 1)
	running.Go(func() {
		out, err := run(p.Server)
		serverOut = out
		exited <- cmp.Or(err, errors.New("no error"))
	})
	for !listening(p.Port) {
		select {
		case err := <-exited:
			return serverOut, fmt.Errorf("the server ended with %w", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return run(p.Client)
}

// parseColumns returns nil unless each of the columns is a positive number.
func parseColumns(fields []string, columns []int) (row []float64) {
	for _, c := range columns {
		if c > len(fields) {
			return nil
		}
		if v, err := strconv.ParseFloat(fields[len(fields)-c], 64); err == nil && v > 0 && v < 1e15 {
			row = append(row, v)
		} else {
			return nil
		}
	}
	return row
}

func freePort() (int, error) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}

// listening asks the kernel, as either server would take a probe for its client.
func listening(port int) bool {
	const stateListen = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // a kernel may lack IPv6
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > 3 && f[3] == stateListen && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
				return true
			}
		}
	}
	return false
}
