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

// A peer says how to run a program as a server and as its client, and how to read what it
// prints. The exported fields are those that a process inside goroce run is told.
type peer struct {
	Path           string // like Port, set for each run
	Port           int
	program, under string // the latter is GoroceProgram, if it needs that
	Server, Client string // their arguments, with $port, $size, $count and $warmup
	env            []string
	each           time.Duration // with nsPerByte, a guess at the cost of a message
	nsPerByte      float64
	latency, speed int // columns, from the right and from 1; the first is in microseconds
	nsPerOp        func(speed float64, size Size) float64
}

func fromMicroseconds(us float64, _ Size) float64 { return us * 1e3 }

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

// measurePeer runs t's program for very roughly the duration, and reads its last row of figures.
func (r *Runner) measurePeer(ctx context.Context, t *Test, s Spec) (Result, error) {
	port, err := freePort()
	if err != nil {
		return Result{}, err
	}
	limit := 30*time.Second + 10*r.Duration
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %v: it needs two idle cores", limit))
	defer cancel()
	// The programs want a count, so the time is divided by a guess at the cost of one.
	count := max(int(r.Duration/(t.each+time.Duration(t.nsPerByte*float64(s.Size)))), 10)
	fill := strings.NewReplacer("$port", fmt.Sprint(port), "$size", fmt.Sprint(int64(s.Size)), "$count", fmt.Sprint(count), "$warmup", fmt.Sprint(count/10))
	p := t.peer
	p.Path, p.Port, p.Server, p.Client = r.programs[t.program], port, fill.Replace(p.Server), fill.Replace(p.Client)
	out, err := p.output(ctx, r.programs[t.under])
	for _, line := range slices.Backward(strings.Split(out, "\n")) {
		if latency, speed := column(line, t.latency), column(line, t.speed); err == nil && latency > 0 && speed > 0 {
			result := newResult(s, t.Kind, t.nsPerOp(speed, s.Size))
			if t.Kind.IsLatency() {
				result.Figures["p50_us"] = Round(latency)
			}
			return result, nil
		}
	}
	err = cmp.Or(context.Cause(ctx), err, errors.New("no figures in its output"))
	return Result{}, fmt.Errorf("%s: %w; it printed %q", p.Path, err, strings.TrimSpace(out[max(len(out)-300, 0):]))
}

// output returns what the client printed, or else the server that failed. Neither outlives
// the call. Given the path of goroce, it puts both in one run of that.
func (p peer) output(ctx context.Context, goroce string) (string, error) {
	if goroce != "" {
		inRun, err := startChild(orders{Peer: &p}, goroce, "run", "--")
		if err != nil {
			return "", err
		}
		context.AfterFunc(ctx, func() { _ = inRun.Close() }) // the last call reports it
		out, err := io.ReadAll(inRun)
		return string(out), cmp.Or(inRun.Close(), err)
	}
	ctx, cancel := context.WithCancel(ctx)
	run := func(args string) (string, error) {
		cmd := exec.CommandContext(ctx, p.Path, strings.Fields(args)...)
		cmd.Env, cmd.WaitDelay = append(os.Environ(), p.env...), time.Second
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	var serverOut string
	var serverErr error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		serverOut, serverErr = run(p.Server)
	}()
	defer func() { <-exited }()
	defer cancel()
	for !listening(p.Port) {
		select {
		case <-exited:
			return serverOut, fmt.Errorf("the server ended with %w", cmp.Or(serverErr, errors.New("no error")))
		case <-time.After(10 * time.Millisecond):
		}
	}
	return run(p.Client)
}

// column returns the nth figure of a line, counted from the right, or 0 unless it is a positive number.
func column(line string, n int) float64 {
	if fields := strings.Fields(line); n <= len(fields) {
		if v, err := strconv.ParseFloat(fields[len(fields)-n], 64); err == nil && v > 0 && v < 1e15 {
			return v
		}
	}
	return 0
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
