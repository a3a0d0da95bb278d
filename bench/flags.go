package main

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/goroce/goroce/verbs"
)

const (
	testDuration     = time.Second
	overviewDuration = 300 * time.Millisecond
)

// A command is a command line that has been found valid.
type command struct {
	rig
	given []string // the names of its flags
	json  bool

	plan        []section
	sizes       sizeList
	percentiles bool // the plan has latencies alone
	svg         string
	peers       bool
	listen      string
	stock       bool // the other end is perftest

	// For compare, which has rows in place of a plan.
	rows     []comparison
	pattern  string
	rounds   int
	markdown bool
}

// newFlags binds the flags to c and s.
func newFlags(c *command, s *spec) *flag.FlagSet {
	fs := flag.NewFlagSet("bench", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.StringVar((*string)(&s.Net), "net", string(netUDP), "`network`: udp for two processes, sim for the in-process fabric")
	fs.Var(&s.Size, "size", "`bytes` in a message, such as 100, 64k or 1MiB (default 64 for latency, 1MiB for streams unless they have many QPs, 200 for connect)")
	fs.IntVar((*int)(&s.MTU), "mtu", int(verbs.MTU4096), "`bytes` of payload in a packet: 256, 512, 1024, 2048 or 4096")
	fs.IntVar(&s.QPs, "qps", 1, "`number` of queue pairs")
	fs.IntVar(&s.Chain, "chain", 1, "`requests` in one call of PostSend, for streams")
	fs.IntVar(&s.Conns, "conns", 3000, "`number` of connections, for connect")
	fs.StringVar(&s.Type, "type", "uc", "`type` of the connections: rc or uc")
	fs.IntVar(&s.Count, "count", 10, "`messages` on each connection")
	fs.Var(&s.Loss, "loss", "`share` of packets lost each way, such as 0.05 or 5%")
	fs.Var(&s.RcvBuf, "rcvbuf", "`bytes` in each device's receive buffer; Linux's default is 208k (default 4MiB, if granted)")
	fs.BoolVar(&s.OneCore, "onecore", false, "put both processes on one core, on Linux; implies -procs 1")
	fs.IntVar(&s.Procs, "procs", 0, "`GOMAXPROCS` of both processes")
	fs.StringVar(&c.profiles.cpu, "cpuprofile", "", "write a CPU profile to `file`, and the server's to file.server")
	fs.StringVar(&c.profiles.mem, "memprofile", "", "write every allocation to `file`, and the server's to file.server")
	fs.DurationVar(&c.duration, "duration", 0,
		fmt.Sprintf("`time` measured for each result (default %v, or %v in the overview, compare and sweep)", testDuration, overviewDuration))
	fs.BoolVar(&c.json, "json", false, "print one JSON object a line")
	fs.Var(&c.sizes, "sizes", "run at each size of a `list` such as 100,4k or 64..1M, which doubles")
	fs.StringVar(&c.svg, "svg", "", "draw the sweep in `file`")
	fs.BoolVar(&c.peers, "peers", false, "run UCX and libfabric too, if installed, for compare and sweep")
	fs.IntVar(&c.rounds, "rounds", 5, "`number` of times that compare measures each row; a sweep runs once without it")
	fs.StringVar(&c.pattern, "only", "", "compare only the rows whose work matches `regexp`")
	fs.BoolVar(&c.markdown, "markdown", false, "print the table of compare in Markdown")
	fs.StringVar(&c.listen, "listen", "", "be the server, at this `address` (default port "+defaultPort+")")
	fs.StringVar(&c.remote, "connect", "", "use the server at this `address` (default port "+defaultPort+")")
	fs.BoolVar(&c.stock, "perftest", false, "the other end of -listen or -connect is stock perftest, such as ib_write_bw")
	fs.IntVar(&s.Iters, "iters", 0, "`number` of messages, with -perftest (default perftest's)")
	return fs
}

// parseCommand takes flags both before and after the test's name.
func parseCommand(args []string) (command, error) {
	var c command
	var s spec
	fs := newFlags(&c, &s)
	if err := fs.Parse(args); err != nil {
		return command{}, err
	}
	named := fs.NArg() > 0
	if named {
		s.Test = fs.Arg(0)
		if err := fs.Parse(fs.Args()[1:]); err != nil {
			return command{}, err
		}
		if fs.NArg() > 0 {
			return command{}, fmt.Errorf("unexpected argument %q: give one test", fs.Arg(0))
		}
	}
	fs.Visit(func(f *flag.Flag) { c.given = append(c.given, f.Name) })

	if !c.has("duration") {
		c.duration = testDuration
		if !named || s.Test == "compare" || s.Test == "sweep" {
			c.duration = overviewDuration
		}
	}
	if c.duration <= 0 {
		return command{}, fmt.Errorf("-duration is %v, and must be positive", c.duration)
	}
	err := c.makePlan(s)
	if err == nil && c.has("listen") {
		c.listen, err = withPort("listen", c.listen)
	}
	if err == nil && c.has("connect") {
		c.remote, err = withPort("connect", c.remote)
	}
	return c, err
}

func (c *command) has(flag string) bool { return slices.Contains(c.given, flag) }

// only refuses any but the allowed flags and those that always apply.
func (c *command) only(what string, allowed ...string) error {
	allowed = append(allowed, "cpuprofile", "json", "memprofile")
	for _, name := range c.given {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("-%s does not apply to %s", name, what)
		}
	}
	return nil
}

func usage() string {
	var b strings.Builder
	b.WriteString("Usage:\n  bench [-duration D] [-json]  an overview, with baselines\n")
	b.WriteString("  bench TEST [flags]           one test\n")
	b.WriteString("  bench sweep [flags]          latency and bandwidth against size\n")
	b.WriteString("  bench compare [flags]        ratios to floors and peers\n")
	b.WriteString("  bench -listen ADDRESS        serve bench -connect on other hosts\n\nTests:\n")
	for _, t := range tests {
		fmt.Fprintf(&b, "  %-11s %s\n", t.name, t.about)
	}
	b.WriteString("\nFlags:\n")
	fs := newFlags(new(command), new(spec))
	fs.SetOutput(&b)
	fs.PrintDefaults()
	return b.String()
}
