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
	plan     []section
	duration time.Duration
	json     bool
}

// newFlags binds the flags to c and s.
func newFlags(c *command, s *spec) *flag.FlagSet {
	fs := flag.NewFlagSet("bench", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.StringVar((*string)(&s.Net), "net", string(netUDP), "`network`: udp for two processes, sim for the in-process fabric")
	fs.Var(&s.Size, "size", "`bytes` in a message, such as 100, 64k or 1MiB (default 64 for latency, 1MiB for streams, 200 for connect)")
	fs.IntVar((*int)(&s.MTU), "mtu", int(verbs.MTU4096), "`bytes` of payload in a packet: 256, 512, 1024, 2048 or 4096")
	fs.IntVar(&s.QPs, "qps", 1, "`number` of queue pairs")
	fs.IntVar(&s.Chain, "chain", 1, "`requests` in one call of PostSend, for streams")
	fs.IntVar(&s.Conns, "conns", 3000, "`number` of connections, for connect")
	fs.StringVar(&s.Type, "type", "uc", "`type` of the connections: rc or uc")
	fs.IntVar(&s.Count, "count", 10, "`messages` on each connection")
	fs.Var(&s.Loss, "loss", "`share` of packets lost each way, such as 0.05 or 5%, for connect")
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
		c.plan, err = overview(), onlyFlags("the overview", given, "duration", "json")
	}
	if err != nil {
		return command{}, err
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
		specs := []spec{{Test: t.name, Regions: 1}, {Test: t.name, Regions: manyRegions}}
		return []section{{specs: specs}}, onlyFlags(t.name, given, "duration", "json", "net")
	}
	if !slices.Contains(given, "size") {
		s.Size = t.size
	}
	if t.kind == lifetime {
		s.MTU, s.QPs, s.Chain = 0, 0, 0
		return []section{{specs: []spec{s}}},
			cmp.Or(onlyFlags(t.name, given, "conns", "count", "json", "loss", "net", "size", "type"), s.validateConnect())
	}
	s.Conns, s.Type, s.Count = 0, "", 0
	if t.baseline != "" {
		specs := []spec{{Test: t.name, Net: s.Net, Size: s.Size}, {Test: t.baseline, Net: netTCP, Size: s.Size}}
		return []section{{specs: specs}}, cmp.Or(onlyFlags(t.name, given, "duration", "json", "net", "size"), s.validate(t))
	}
	return []section{{specs: []spec{s}}},
		cmp.Or(onlyFlags(t.name, given, "chain", "duration", "json", "mtu", "net", "qps", "size"), s.validate(t))
}

func onlyFlags(what string, given []string, allowed ...string) error {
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
