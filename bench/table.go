package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/goroce/goroce/bench/internal/measure"
)

// A printer writes results as JSON lines, or as a table. The columns have fixed
// widths, so that a row can appear before the next has been measured.
type printer struct {
	W         io.Writer
	JSON      bool
	Markdown  bool         // for compare
	LongNames bool         // makes room for those of the peers
	Kind      measure.Kind // of every row, if they have the same

	started bool
	title   string
}

// A column shows a figure, to three significant digits unless it is exact.
type column struct {
	key, heading string
	exact        bool
}

const absent = "-"

func (p *printer) columns() []column {
	p50, p99 := column{key: "p50_us", heading: "p50 µs"}, column{key: "p99_us", heading: "p99 µs"}
	mean, allocs := column{key: "ns_per_op", heading: "ns/op"}, column{"allocs_per_op", "allocs/op", true}
	switch p.Kind {
	case measure.PingPong, measure.RoundTrip:
		return []column{p50, {"p90_us", "p90 µs", false}, p99, {"p99_9_us", "p99.9 µs", false}, {"max_us", "max µs", false}, mean, allocs}
	case measure.Idle:
		return []column{
			{"idle_s", "idle s", false}, {"client_cpu_us", "client CPU µs", true}, {"server_cpu_us", "server CPU µs", true},
			{"heap_bytes_per_qp", "heap B/QP", true},
		}
	case measure.Connections:
		return []column{
			{"connect_s", "connect s", false}, {"transfer_s", "transfer s", false}, {"disconnect_s", "disconnect s", false},
			{"failed", "failed", true}, {"missing", "missing", true},
		}
	}
	return []column{p50, p99, {"mmsg_per_s", "Mmsg/s", false}, {"gb_per_s", "GB/s", false}, mean, allocs}
}

// Print writes r, in a table under the title of its section.
func (p *printer) Print(title string, r measure.Result) error {
	if p.JSON {
		return json.NewEncoder(p.W).Encode(r)
	}
	start := "  %-10s %-3s %9s"
	if p.LongNames {
		start = "  %-15s %-3s %9s"
	}
	size := absent
	if r.Size > 0 {
		size = r.Size.String()
	}
	heading, row := fmt.Sprintf(start, "test", "net", "size"), fmt.Sprintf(start, r.Test, cmp.Or(string(r.Net), absent), size)
	for _, c := range p.columns() {
		cell, width := absent, max(utf8.RuneCountInString(c.heading), 8)+1
		if v, ok := r.Figures[c.key]; ok && c.exact {
			cell = strconv.FormatFloat(v, 'f', -1, 64)
		} else if ok {
			cell = threeDigits(v)
		}
		heading, row = heading+fmt.Sprintf(" %*s", width, c.heading), row+fmt.Sprintf(" %*s", width, cell)
	}
	var text string
	if !p.started {
		text = heading + "\n"
	}
	if title != p.title {
		text += "\n" + title + "\n"
	}
	p.started, p.title = true, title
	_, err := io.WriteString(p.W, text+strings.TrimRight(row+"  "+remarks(r), " ")+"\n"+sides(r))
	return err
}

// remarks adds the figures that have no column to the spec's conditions.
func remarks(r measure.Result) string {
	if t := measure.Find(r.Test); t.IsReference() {
		return t.About
	}
	text := r.Conditions()
	if least, ok := r.Figures["least_per_qp"]; ok {
		text += fmt.Sprintf(", %.0f to %.0f messages a QP", least, r.Figures["most_per_qp"])
	}
	if resent, ok := r.Figures["resent_pkts"]; ok && (resent > 0 || r.QPs > 1 || r.Loss > 0) {
		text += fmt.Sprintf(", %.0f packets resent", resent)
	}
	return strings.TrimPrefix(text, ", ")
}

// sides returns the accounts of a connect test, without counters that are zero on both.
func sides(r measure.Result) (text string) {
	if r.Client == nil {
		return ""
	}
	if r.FirstFailure != "" {
		text = "\n  first failure: " + r.FirstFailure + "\n"
	}
	text += "\n"
	both := func(name string, client, server any) { text += fmt.Sprintf("  %-20s %9v %9v\n", name, client, server) }
	c, s := r.Client, r.Server
	both("", "client", "server")
	both("messages received", c.Received, s.Received)
	both("packets dropped", c.Dropped, s.Dropped)
	both("peak goroutines", c.PeakGoroutines, s.PeakGoroutines)
	both("goroutines left", c.Left.Goroutines, s.Left.Goroutines)
	both("QPs left", c.Left.QPs, s.Left.QPs)
	both("CM IDs left", c.Left.IDs, s.Left.IDs)
	for _, name := range slices.Sorted(maps.Keys(c.Counters)) {
		if c.Counters[name] > 0 || s.Counters[name] > 0 {
			both(name, c.Counters[name], s.Counters[name])
		}
	}
	return text
}

// threeDigits shows three significant digits, within six decimals.
func threeDigits(v float64) string {
	if v == 0 {
		return "0"
	}
	return strconv.FormatFloat(v, 'f', int(min(max(2-math.Floor(math.Log10(v)), 0), 6)), 64)
}
