package main

import (
	"cmp"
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
	plan        []section
	json        bool
	percentiles bool // the table has latencies alone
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
		fmt.Sprintf("`time` measured for each result (default %v, or %v in the overview)", testDuration, overviewDuration))
	fs.BoolVar(&c.json, "json", false, "print one JSON object a line")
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
	var given []string
	fs.Visit(func(f *flag.Flag) { given = append(given, f.Name) })

	var err error
	duration := overviewDuration
	if named {
		duration = testDuration
		c.plan, err = planTest(s, given)
	} else {
		c.plan, err = overview(), onlyFlags("the overview", given, "duration")
	}
	if err != nil {
		return command{}, err
	}
	if t := find(tests, s.Test); t != nil {
		c.percentiles = t.kind == pingPong || t.kind == roundTrip
	}
	if !slices.Contains(given, "duration") {
		c.duration = duration
	}
	if c.duration <= 0 {
		return command{}, fmt.Errorf("-duration is %v, and must be positive", c.duration)
	}
	return c, nil
}

// planTest completes and checks the spec that the flags in given have set.
func planTest(s spec, given []string) ([]section, error) {
	t := find(tests, s.Test)
	if t == nil {
		var names []string
		for _, t := range tests {
			names = append(names, t.name)
		}
		return nil, fmt.Errorf("unknown test %q: choose one of %s", s.Test, strings.Join(names, ", "))
	}
	if s.Net != netUDP && s.Net != netSim {
		return nil, fmt.Errorf("-net is %q, and must be %s or %s", s.Net, netUDP, netSim)
	}
	if t.kind == lookup {
		return []section{{specs: keySpecs()}}, onlyFlags(t.name, given, "duration", "net")
	}
	if t.kind == rest {
		return []section{{specs: []spec{idleSpec()}}}, onlyFlags(t.name, given, "duration")
	}
	if !slices.Contains(given, "size") {
		s.Size = suitedSize(t.size, s.QPs, s.Chain)
	}
	if s.OneCore && s.Procs == 0 {
		s.Procs = 1 // as for a program started on one core
	}
	if t.kind == lifetime {
		s.MTU, s.QPs, s.Chain = 0, 0, 0
		return []section{{specs: []spec{s}}},
			cmp.Or(onlyFlags(t.name, given, "conns", "count", "loss", "net", "size", "type"), s.validateConnect())
	}
	s.Conns, s.Type, s.Count = 0, "", 0
	if t.baseline != "" {
		ours := spec{Test: t.name, Net: s.Net, Size: s.Size, OneCore: s.OneCore, Procs: s.Procs}
		specs := []spec{ours, ours}
		specs[1].Test, specs[1].Net = t.baseline, netTCP
		return []section{{specs: specs}}, cmp.Or(onlyFlags(t.name, given, "duration", "net", "onecore", "procs", "size"), s.validate(t))
	}
	return []section{{specs: []spec{s}}},
		cmp.Or(onlyFlags(t.name, given, "chain", "duration", "loss", "mtu", "net", "onecore", "procs", "qps", "rcvbuf", "size"), s.validate(t))
}

// onlyFlags refuses any but the allowed flags and those that always apply.
func onlyFlags(what string, given []string, allowed ...string) error {
	allowed = append(allowed, "cpuprofile", "json", "memprofile")
	for _, name := range given {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("-%s does not apply to %s", name, what)
		}
	}
	return nil
}

func usage() string {
	var b strings.Builder
	b.WriteString("Usage:\n  bench [-duration D] [-json]  an overview, with baselines\n")
	b.WriteString("  bench TEST [flags]           one test\n\nTests:\n")
	for _, t := range tests {
		fmt.Fprintf(&b, "  %-11s %s\n", t.name, t.about)
	}
	b.WriteString("\nFlags:\n")
	fs := newFlags(new(command), new(spec))
	fs.SetOutput(&b)
	fs.PrintDefaults()
	return b.String()
}
