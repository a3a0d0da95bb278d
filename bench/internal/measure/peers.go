package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The peers are other benchmark programs, which run between two processes of one Linux
// host. Those of perftest get their device from goroce run.
const (
	UCXProgram       = "ucx_perftest"
	LibfabricProgram = "fi_pingpong"
	SendLatProgram   = "ib_send_lat"
	WriteBWProgram   = "ib_write_bw"
	GoroceProgram    = "goroce"
)

// FindPeers lets r run the peers that are installed, and says which are not.
func (r *Runner) FindPeers(withPerftest bool) error {
	if runtime.GOOS != "linux" {
		r.Log.Print("UCX and libfabric are left out: -peers works on Linux only")
		return nil
	}
	r.programs = map[string]string{}
	for _, p := range []struct{ name, program string }{{"UCX", UCXProgram}, {"libfabric", LibfabricProgram}} {
		variable := "GOROCE_" + strings.ToUpper(p.program)
		err := r.find(p.program, cmp.Or(os.Getenv(variable), p.program))
		if err != nil && os.Getenv(variable) != "" {
			return fmt.Errorf("%s: %w", variable, err)
		} else if err != nil {
			r.Log.Printf("%s is left out: %s is not on PATH, and %s does not name it", p.name, p.program, variable)
		}
	}
	if !withPerftest {
		return nil
	}
	if err := r.find(GoroceProgram, GoroceProgram); err != nil {
		r.Log.Print("perftest is left out: goroce is not on PATH")
	} else {
		for _, program := range []string{SendLatProgram, WriteBWProgram} {
			if err := r.find(program, program); err != nil {
				r.Log.Printf("%s is left out: it is not on PATH", program)
			}
		}
	}
	return nil
}

// find notes the path of a program, which is installed as file.
func (r *Runner) find(program, file string) error {
	path, err := exec.LookPath(file)
	if err == nil {
		r.programs[program] = path
	}
	return err
}

// measurePeer runs t's program for very roughly the duration. Libfabric's latency is the
// mean, and that of the others the median.
func (r *Runner) measurePeer(ctx context.Context, t *Test, s Spec) (Result, error) {
	port, err := freePort()
	if err != nil {
		return Result{}, err
	}
	limit := 30*time.Second + 10*r.Duration
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %v: it needs two idle cores", limit))
	defer cancel()
	// The programs want a count, so the time is divided by a guess at the cost of one.
	iterations := func(each time.Duration) int64 { return max(int64(r.Duration/each), 10) }
	p, size := pair{Path: r.programs[t.program], Port: port}, int64(s.Size)
	perftest := func(each time.Duration, columns ...int) ([]float64, error) {
		p.Server = fmt.Sprintf("-F --report_gbits -p %d -s %d -n %d", port, size, iterations(each))
		p.Client, p.goroce = p.Server+" 127.0.0.1", r.programs[GoroceProgram]
		return p.run(ctx, columns...)
	}
	result := func(latencyUS, nsPerOp float64) Result {
		res := newResult(s, t.Kind, nsPerOp)
		if t.Kind.IsLatency() {
			res.Figures["p50_us"] = Round(latencyUS)
		}
		return res
	}
	switch t.program {
	case SendLatProgram:
		// The last columns are the median, the mean, the deviation and two percentiles.
		row, err := perftest(100*time.Microsecond, 5, 4)
		return result(row[0], row[1]*1e3), err
	case WriteBWProgram:
		// The last columns are the mean in Gb/s, and the rate.
		row, err := perftest(10*time.Microsecond+time.Duration(size/2), 2)
		return result(0, float64(8*size)/row[0]), err
	case UCXProgram:
		transports, n := "tcp", iterations(10*time.Microsecond+time.Duration(size/3))
		if s.Net == SHM { // UCX makes the connection over TCP
			transports, n = "posix,cma,tcp", iterations(300*time.Nanosecond+time.Duration(size/6))
		}
		p.env = []string{"UCX_TLS=" + transports, "UCX_NET_DEVICES=lo"}
		p.Server = fmt.Sprintf("-p %d", port)
		p.Client = fmt.Sprintf("127.0.0.1 -p %d -t %s -s %d -n %d -w %d -f", port, t.args, size, n, n/10)
		// The columns are the iterations, three of latency, two of bandwidth and two of rate.
		row, err := p.run(ctx, 7, 1)
		return result(row[0], 1e9/row[1]), err
	}
	both := fmt.Sprintf("-p udp;ofi_rxd -e rdm -d lo -S %d -I %d", size, iterations(25*time.Microsecond+time.Duration(size*10)))
	p.Server, p.Client = fmt.Sprintf("%s -B %d", both, port), fmt.Sprintf("%s -P %d 127.0.0.1", both, port)
	// The last columns are microseconds a transfer, and transfers a microsecond.
	row, err := p.run(ctx, 2)
	return result(row[0], row[0]*1e3), err
}

// A pair is a program as a server and as its client. The exported fields are those that
// a process inside goroce run is told.
type pair struct {
	Path           string
	Server, Client string // their arguments
	Port           int

	env    []string
	goroce string // its path, if both are to be in one run of it
}

// run returns columns of the client's last row of figures, counted from the right and
// from 1. They are zero after an error. Neither process outlives the call.
func (p pair) run(ctx context.Context, columns ...int) ([]float64, error) {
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
		inRun, err := startChild(orders{Pair: &p}, p.goroce, "run", "--")
		if err != nil {
			return "", err
		}
		context.AfterFunc(ctx, func() { _ = inRun.Close() }) // the last call reports it
		out, err := io.ReadAll(inRun)
		return string(out), cmp.Or(inRun.Close(), err)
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
		v, err := strconv.ParseFloat(fields[len(fields)-c], 64)
		if err != nil || !(v > 0 && v < 1e15) { // NaN too
			return nil
		}
		row = append(row, v)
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
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6") // a kernel may lack IPv6
	// The columns are the local address, the remote one, and the state, in which 0A is LISTEN.
	return regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A `, port)).Match(append(v4, v6...))
}
