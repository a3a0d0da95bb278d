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

	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/inside"
	"github.com/goroce/goroce/verbs"
)

// A Check is a set of the mistakes that fail a test at its end. Combine them with |.
type Check uint8

// The checks. All but the last are for misuse, which a card would not report.
const (
	// ChangedBuffers is a send buffer that changed before the program could know
	// that its request was done: from that completion or a later one of the queue,
	// or from something that the peer has said or shows.
	ChangedBuffers = Check(audit.ChangedBuffers)
	// ClosedRegions is a region closed while posted requests still named it.
	ClosedRegions = Check(audit.ClosedRegions)
	// OverlappingReceives is posted receives that share memory, other than an
	// SGE for the header area of datagrams.
	OverlappingReceives = Check(audit.OverlappingReceives)
	// StuckSendQueues is a post to a full send queue in which nothing is signaled.
	StuckSendQueues = Check(audit.StuckSendQueues)
	// Disagreements is connected QPs that differ on the MTU, a PSN or the read depth.
	Disagreements = Check(audit.Disagreements)
	// Leaks is an object that the test or its code created and left open.
	Leaks = Check(audit.Leaks)

	// AllChecks is all of them.
	AllChecks = ^Check(0)
)

// Misuse returns the reports of misuse since the last call, which then no longer
// fail the test. There is one for each kind and line of the program.
func (n *Net) Misuse() []error { return n.auditor.TakeReports() }

// Outstanding says what each request on the network is waiting for, a line each.
// A helper that times out prints it.
func (n *Net) Outstanding() string {
	var s strings.Builder
	for _, d := range n.auditor.Devices() {
		for _, line := range inside.Device(d.Handle).Outstanding() {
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
	return s.String()
}

// timedOut fails the test with all that is known of why.
func (n *Net) timedOut(what string) {
	n.t.Helper()
	n.t.Fatalf("verbstest: no %s in %v\n%s%s", what, n.opts.Timeout, cmp.Or(n.Outstanding(), "no request is outstanding\n"), n.drops())
}

// finish runs when the test ends, after the cleanups that it has added.
func (n *Net) finish() {
	t := n.t
	t.Helper()
	if err := n.Faults.Err(); err != nil {
		t.Errorf("verbstest: %v", err)
	}
	for _, err := range n.Misuse() {
		t.Errorf("verbstest: misuse: %v", err)
	}
	if !t.Failed() { // a test that stops early has skipped some of its steps
		n.reportLeaks()
		n.reportMissedFaults()
	}
	if t.Failed() {
		n.explain() // before the devices say goodbye
	}
	for _, d := range n.auditor.Devices() {
		if err := d.Handle.Close(); err != nil {
			t.Errorf("verbstest: %v", err)
		}
	}
	if err := n.recorder.Flush(); err != nil {
		t.Errorf("verbstest: %v", err)
	}
}

func (n *Net) reportLeaks() {
	n.t.Helper()
	const shown = 20
	leaks := 0
	for _, d := range n.auditor.Devices() {
		for _, o := range d.Open() {
			if n.opts.Ignore&Leaks != 0 || o.Created.InLibrary() {
				continue
			}
			if leaks++; leaks <= shown {
				n.t.Errorf("verbstest: leak on %v: %v, created at %v, is still open", d.Addr, o.Name, o.Created)
			}
		}
	}
	if leaks > shown {
		n.t.Errorf("verbstest: and %d more leaks", leaks-shown)
	}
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
	fmt.Fprintf(&s, "seed %d; to replay: %s", n.Seed(), n.replay())
	n.t.Logf("verbstest: %s", s.String())
}

func (n *Net) replay() string {
	levels := strings.Split(n.t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "'", ".") + "$"
	}
	env, run := fmt.Sprint("GOROCE_SEED=", n.Seed()), "-run"
	if n.sockets {
		env += " GOROCE_NET=udp"
	}
	if strings.HasPrefix(n.t.Name(), "Benchmark") {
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
