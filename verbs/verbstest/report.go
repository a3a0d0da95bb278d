package verbstest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// Outstanding says what each request on the network is waiting for, a line each.
// A helper that times out prints it. It is for people, and its form may change.
func (n *Net) Outstanding() string {
	if !n.made() {
		return ""
	}
	var s strings.Builder
	for _, d := range n.auditor.Devices() {
		for _, line := range d.Outstanding() {
			fmt.Fprintf(&s, "%v, %s\n", d.Addr, line)
		}
	}
	return s.String()
}

// drops lists the packets that devices have dropped, which nothing else reports
// on UC and UD.
func (n *Net) drops() string {
	var s strings.Builder
	for _, d := range n.auditor.Devices() {
		counters := d.Handle.(*verbs.Device).Counters()
		for _, name := range slices.Sorted(maps.Keys(counters)) {
			if strings.HasPrefix(name, "drop_") && counters[name] > 0 {
				fmt.Fprintf(&s, "%v has %s = %d\n", d.Addr, name, counters[name])
			}
		}
	}
	for _, port := range n.Fabric.Ports() {
		if port.Drops > 0 {
			fmt.Fprintf(&s, "the queue from %s to %s was full for %d packets\n", port.From, port.To, port.Drops)
		}
	}
	return s.String()
}

// timedOut fails the test with all that is known of why.
func (n *Net) timedOut(what string) {
	n.t.Helper()
	n.t.Fatalf("verbstest: no %s in %v\n%s%s", what, n.opts.Timeout, cmp.Or(n.Outstanding(), "no request is outstanding\n"), n.drops())
}

// explain logs what it takes to understand a failure and to see it again.
func (n *Net) explain() {
	const rows = 30
	n.t.Helper()
	var s strings.Builder
	if ladder := n.recorder.Ladder(rows); ladder != "" {
		s.WriteString("the last packets:\n" + ladder)
		if path, err := n.keepCapture(); err != nil {
			fmt.Fprintf(&s, "the capture could not be kept: %v\n", err)
		} else {
			fmt.Fprintf(&s, "capture: %s\n", path)
		}
	}
	if why := n.unseeded(); len(why) > 0 {
		fmt.Fprintf(&s, "seed %d alone cannot replay this run (%s); to try: %s", n.Seed(), strings.Join(why, ", "), n.replay())
	} else {
		fmt.Fprintf(&s, "seed %d; to replay: %s", n.Seed(), n.replay())
	}
	n.t.Logf("verbstest: %s", s.String())
}

// unseeded lists what the run has depended on besides its seed.
func (n *Net) unseeded() (why []string) {
	if !n.virtual {
		why = append(why, "real time")
	}
	if _, ok := n.opts.Network.(*udp.Network); ok {
		why = append(why, "sockets")
	}
	if n.auditor.SeveralGoroutines() {
		why = append(why, "several goroutines")
	}
	return why
}

func (n *Net) replay() string { return replayCommand(n.t.Name(), n.Seed(), n.sockets) }

func replayCommand(test string, seed uint64, sockets bool) string {
	levels := strings.Split(test, "/")
	for i, name := range levels {
		levels[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "'", ".") + "$"
	}
	env, run := fmt.Sprint("GOROCE_SEED=", seed), "-run"
	if sockets {
		env += " GOROCE_NET=udp"
	}
	if strings.HasPrefix(test, "Benchmark") {
		run = "-run '^$' -bench"
	}
	return fmt.Sprintf("%s go test %s '%s'", env, run, strings.Join(levels, "/"))
}

func (n *Net) keepCapture() (path string, err error) {
	const longestName = 100
	dir := cmp.Or(os.Getenv("GOROCE_CAPTURES"), os.TempDir())
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	name := regexp.MustCompile(`\W+`).ReplaceAllString(n.t.Name(), "_")
	file, err := os.CreateTemp(dir, name[:min(len(name), longestName)]+"-*.pcapng")
	if err != nil {
		return "", err
	}
	_, err = n.recorder.WriteTo(file)
	return file.Name(), errors.Join(err, file.Close())
}
