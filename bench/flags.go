package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goroce/goroce/bench/internal/measure"
	"github.com/goroce/goroce/verbs"
)

const (
	testDuration     = time.Second
	overviewDuration = 300 * time.Millisecond
	defaultIters     = 10
	maxRounds        = 1000
)

// A command is a command line that has been found valid.
type command struct {
	measure.Runner
	given []string // the names of its flags
	out   printer

	plan         []section
	rows         []Row // of compare, in place of a plan
	sizes        measure.Sizes
	rounds       int
	svg, pattern string
	listen       string
	peers        bool
}

// newFlags gives c and s their defaults, and binds the flags to them.
func newFlags(c *command, s *measure.Spec) *flag.FlagSet {
	*s = measure.Spec{Net: measure.UDP, MTU: verbs.MTU4096, QPs: 1, Chain: 1, Conns: 3000, Type: "uc"}
	c.rounds = 5
	fs := flag.NewFlagSet("bench", flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.Func("net", "two processes on loopback (default), two that share memory (Linux),\n"+
		"or the in-process fabric: `udp|shm|sim`", into((*string)(&s.Net), parseWord))
	fs.Func("size", "a `LIST` of bytes in a message: 100, 64k, 1MiB; or 100,4k; or 64..1M, which doubles\n"+
		"(default 64 for latency, 1MiB for bandwidth, 200 for connect)", c.sizes.Set)
	fs.Func("duration", "`TIME` measured for each result (default 1s; 300ms if no test is named)", into(&c.Duration, parseDuration))
	fs.Func("mtu", "`N` bytes of payload in a packet: 256, 512, 1024, 2048 or 4096 (default)", into(&s.MTU, parseMTU))
	fs.Func("qps", "`N` queue pairs, which take turns (default 1)", into(&s.QPs, parseNumber))
	fs.Func("chain", "`N` requests in one post, for bandwidth (default 1)", into(&s.Chain, parseNumber))
	fs.Func("loss", "`SHARE` of packets dropped each way: 0.05 or 5%", s.Loss.Set)
	fs.Func("rcvbuf", "`SIZE` of each device's receive buffer (default 4MiB if granted; Linux's is 208k)",
		func(text string) error { return cmp.Or(s.RcvBuf.Set(text), measure.CheckRcvBuf(s.RcvBuf)) })
	fs.Func("procs", "GOMAXPROCS is `N` in both processes", into(&s.Procs, parseNumber))
	fs.BoolVar(&s.OneCore, "onecore", false, "both processes on one core, on Linux; implies -procs 1")

	fs.Func("conns", "for connect: `N` connections (default 3000)", into(&s.Conns, parseNumber))
	fs.Func("type", "for connect: the connections are `rc|uc` (default uc)", into(&s.Type, parseWord))
	fs.Func("iters", "for connect: `N` messages on each connection (default 10)", into(&s.Iters, parseNumber))

	fs.Func("rounds", "for sweep and compare: measure each `N` times (default 1 and 5)", into(&c.rounds, parseNumber))
	fs.BoolVar(&c.peers, "peers", false, "for sweep and compare: run UCX and libfabric too, if they are installed;\n"+
		"sweep also adds -net shm, and compare perftest under goroce run")
	fs.Func("svg", "for sweep: draw it in `FILE`", into(&c.svg, parseText))
	fs.Func("only", "for compare: only the rows whose work matches `REGEXP`", into(&c.pattern, parseText))
	fs.BoolVar(&c.out.Markdown, "markdown", false, "for compare: print the table in Markdown")

	fs.Func("listen", "be the server at `ADDRESS`, with no authentication; 0.0.0.0 is every address", into(&c.listen, measure.ListenAddress))
	fs.Func("connect", "use the server at `ADDRESS`, which is HOST or HOST:PORT (default port "+measure.DefaultPort+")", into(&c.Remote, measure.RemoteAddress))

	fs.BoolVar(&c.out.JSON, "json", false, "one JSON object a line, in place of the table")
	fs.Func("cpuprofile", "write a CPU profile to `FILE`, and the servers' to FILE.server, FILE.server2 and so on", into(&c.Profiles.CPU, parseText))
	fs.Func("memprofile", "likewise write a profile of every allocation to `FILE`", into(&c.Profiles.Mem, parseText))
	return fs
}

// into returns the function of a flag that is parsed into *p.
func into[T any](p *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*p, err = parse(text)
		return err
	}
}

func parseWord(text string) (string, error) { return strings.ToLower(strings.TrimSpace(text)), nil }

func parseText(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

func parseNumber(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if n < 1 { // as it is after an error of syntax
		return 0, errors.New("want a whole number, at least 1")
	} else if err != nil {
		return 0, errors.New("too large")
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 || d > 24*time.Hour {
		return 0, errors.New("want a positive time with a unit, such as 500ms or 10s, of at most 24h")
	}
	return d, nil
}

func parseMTU(text string) (verbs.MTU, error) {
	var size measure.Size
	if size.Set(text) != nil || !slices.Contains([]measure.Size{256, 512, 1024, 2048, 4096}, size) {
		return 0, errors.New("want 256, 512, 1024, 2048 or 4096: the payload of a packet, not the MTU of the link")
	}
	return verbs.MTU(size), nil
}

const synopsis = `Usage:
  bench [flags]          an overview, with baselines
  bench TEST [flags]     one test
  bench sweep [flags]    latency and bandwidth against size
  bench compare [flags]  ratios to floors and peers
  bench -listen ADDRESS  serve "bench -connect" on other hosts
`

func usage() string {
	text := synopsis + "\nTests:\n"
	for _, t := range measure.Tests {
		text += fmt.Sprintf("  %-11s %s\n", t.Name, t.About)
	}
	text += "\nFlags:\n"
	newFlags(new(command), new(measure.Spec)).VisitAll(func(f *flag.Flag) {
		value, about := flag.UnquoteUsage(f)
		text += fmt.Sprintf("  %-17s %s\n", "-"+f.Name+" "+value, strings.ReplaceAll(about, "\n", fmt.Sprintf("\n%20s", "")))
	})
	return text + "\n\"go doc ./bench\" has the method and the fields of the results.\n"
}

// parseCommand takes flags both before and after the test's name.
func parseCommand(args []string) (command, error) {
	var c command
	var s measure.Spec
	fs := newFlags(&c, &s)
	err := fs.Parse(args)
	named := err == nil && fs.NArg() > 0
	if named {
		s.Test = fs.Arg(0)
		err = fs.Parse(fs.Args()[1:])
	}
	switch {
	case s.Test == "help":
		return command{}, flag.ErrHelp
	case named && s.Test == "":
		return command{}, errors.New("the name of the test is empty")
	case err != nil:
		return command{}, err
	case fs.NArg() > 0:
		return command{}, fmt.Errorf("unexpected argument %q: give one test, and put a host after -connect", fs.Arg(0))
	}
	fs.Visit(func(f *flag.Flag) { c.given = append(c.given, f.Name) })

	if !c.has("duration") {
		c.Duration = testDuration
		if s.Test == "" || s.Test == "compare" || s.Test == "sweep" {
			c.Duration = overviewDuration
		}
	}
	c.ExactMTU = c.has("mtu")
	err = c.makePlan(s)
	return c, err
}

func (c *command) has(flag string) bool { return slices.Contains(c.given, flag) }

// only refuses any but the allowed flags and those for profiles.
func (c *command) only(what string, allowed ...string) error {
	for _, name := range c.given {
		if !slices.Contains(allowed, name) && name != "cpuprofile" && name != "memprofile" {
			slices.Sort(allowed)
			return fmt.Errorf("-%s does not apply to %s, which takes -%s", name, what, strings.Join(allowed, " -"))
		}
	}
	return nil
}
