package verbs_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// An operation is a chain of requests, from its post to its last completion.
type operation struct {
	name        string
	op          verbs.Op
	size, chain int
	inline      bool // and so unsignaled, but for one in 16
	qps         int  // that take turns
	datagram    bool
	srq         bool
}

var operations = []operation{
	{name: "write64", op: verbs.OpWrite, size: 64},
	{name: "write64x16", op: verbs.OpWrite, size: 64, chain: 16},
	{name: "write64qps", op: verbs.OpWrite, size: 64, qps: 8},
	{name: "write64imm", op: verbs.OpWriteImm, size: 64},
	{name: "write16k", op: verbs.OpWrite, size: 16 << 10},
	{name: "send64", op: verbs.OpSend, size: 64},
	{name: "send64inline", op: verbs.OpSend, size: 64, inline: true},
	{name: "send64x16", op: verbs.OpSend, size: 64, chain: 16},
	{name: "send64srq", op: verbs.OpSend, size: 64, srq: true},
	{name: "send64ud", op: verbs.OpSend, size: 64, datagram: true},
	{name: "read64", op: verbs.OpRead, size: 64},
	{name: "fetchadd", op: verbs.OpFetchAdd, size: 8},
}

// eachOperation runs a benchmark for each, on the networks where one goroutine can drive both ends.
func eachOperation(b *testing.B, run func(*testing.B, func() rig.Net, operation)) {
	for _, o := range operations {
		b.Run("sim/"+o.name, func(b *testing.B) { run(b, rig.Sim, o) })
		if runtime.GOOS == "linux" {
			b.Run("shm/"+o.name, func(b *testing.B) { run(b, rig.Shm, o) })
		}
	}
}

// connect returns the QPs of a, and their peers on b.
func (o operation) connect(t testing.TB, a, b *rig.End) (from, to []*verbs.QP) {
	for range max(o.qps, 1) {
		from, to = append(from, a.NewQP()), append(to, b.NewQP())
		if x, y := from[len(from)-1], to[len(to)-1]; o.datagram {
			check(x.Ready())
			check(y.Ready())
		} else {
			rig.Connect(t, x, y)
		}
	}
	return from, to
}

// prepare returns a function that does o once.
func (o operation) prepare(t testing.TB, n rig.Net) func() {
	options := rig.Options{Size: o.size + verbs.GRHSize, QP: verbs.QPConfig{MaxInline: 64}}
	if o.datagram {
		options.QP.Type = verbs.UD
	}
	a, b := rig.NewEnd(t, n, options), rig.NewEnd(t, n, options)
	if o.srq {
		b.Config.SRQ = must(b.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 32}))
	}
	from, to := o.connect(t, a, b)
	a.QP, b.QP = from[0], to[0]
	wrs, wcs := make([]verbs.SendWR, max(o.chain, 1)), make([]verbs.WC, 32)
	var recvs []verbs.RecvWR
	for i := range wrs {
		wrs[i] = a.WR(1, o.op, o.size, b)
		wrs[i].Flags = 0
		if o.op.Sends() || o.op == verbs.OpWriteImm {
			recvs = append(recvs, verbs.RecvWR{SGL: b.SGL(0, len(b.Buf))})
		}
	}
	poll := func(e *rig.End) int {
		n := must(e.CQ.Poll(wcs))
		if n > 0 && wcs[n-1].Status != verbs.StatusSuccess {
			t.Fatal(wcs[n-1].Err())
		}
		return n
	}
	_, instant := n.Network.(*sim.Network) // or else the target has to be polled too
	var count, turn int
	return func() {
		count, turn = count+1, (turn+1)&(len(from)-1)
		last, sends := &wrs[len(wrs)-1], 1
		switch {
		case !o.inline:
			last.Flags = verbs.SendSignaled
		case count%16 == 0:
			last.Flags = verbs.SendInline | verbs.SendSignaled
		default:
			last.Flags, sends = verbs.SendInline, 0
		}
		if o.srq {
			check(b.Config.SRQ.PostRecv(recvs...))
		} else if len(recvs) > 0 {
			check(to[turn].PostRecv(recvs...))
		}
		check(from[turn].PostSend(wrs...))
		for receives := len(recvs); receives+sends > 0; {
			if receives > 0 || !instant {
				receives -= poll(b)
			}
			sends -= poll(a)
		}
	}
}

func BenchmarkOperation(b *testing.B) {
	eachOperation(b, func(b *testing.B, network func() rig.Net, o operation) {
		once := o.prepare(b, network())
		b.ReportAllocs()
		for b.Loop() {
			once()
		}
	})
}

var collected = regexp.MustCompile(`Collected : (\d+)`)

// BenchmarkInstructions counts those of each BenchmarkOperation by callgrind, as the difference of two
// runs. Unlike times, the counts hardly depend on what else the machine does. Give it -benchtime 1x.
func BenchmarkInstructions(b *testing.B) {
	const few, many = 1000, 11000
	eachOperation(b, func(b *testing.B, _ func() rig.Net, _ operation) {
		name := regexp.MustCompile(`\w+`).ReplaceAllString("BenchmarkOperation"+b.Name()[len("BenchmarkInstructions"):], "^$0$")
		count := func(times int) float64 {
			run := exec.CommandContext(b.Context(), "valgrind", "--tool=callgrind", "--callgrind-out-file="+filepath.Join(b.TempDir(), "out"),
				must(os.Executable()), "-test.run=^$", "-test.bench="+name, fmt.Sprintf("-test.benchtime=%dx", times))
			run.Env = append(run.Environ(), "GODEBUG=asyncpreemptoff=1", "GOMAXPROCS=1", "GOGC=off") // callgrind cannot follow Go's signals
			out, err := run.CombinedOutput()
			require.NoError(b, err, "%s", out)
			require.Regexp(b, collected, string(out))
			return must(strconv.ParseFloat(string(collected.FindSubmatch(out)[1]), 64))
		}
		b.ReportMetric((count(many)-count(few))/(many-few), "instructions/op")
		b.ReportMetric(0, "ns/op")
	})
}
