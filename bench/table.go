package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/goroce/goroce/verbs"
)

// A table prints results for people. Its columns have fixed widths, so that a
// row can appear before the next has been measured.
type table struct {
	w           io.Writer
	percentiles bool // all rows are latencies
	started     bool
	title       string
}

const absent = "-"

func (t *table) print(title string, r outcome) error {
	if plain, ok := r.(result); ok && t.percentiles {
		r = latencyResult{plain}
	}
	var text string
	if !t.started {
		text = r.heading()
	}
	if title != t.title {
		text += "\n" + title + "\n"
	}
	t.started, t.title = true, title
	_, err := io.WriteString(t.w, text+r.rows())
	return err
}

func (result) heading() string {
	return row("test", "net", "size", "p50 µs", "p99 µs", "Mmsg/s", "GB/s", "ns/op", "allocs/op", "")
}

func (r result) rows() string {
	size := absent
	if r.Size > 0 {
		size = r.Size.String()
	}
	return row(r.Test, cmp.Or(string(r.Net), absent), size, cell(r.P50), cell(r.P99), cell(r.MmsgPerS), cell(r.GBPerS),
		cell(&r.NsPerOp), exactCell(r.AllocsPerOp), r.remarks())
}

// A latencyResult has the columns of bandwidth make way for more percentiles.
type latencyResult struct{ result }

func (latencyResult) heading() string {
	return latencyRow("test", "net", "size", "p50 µs", "p90 µs", "p99 µs", "p99.9 µs", "max µs", "ns/op", "allocs/op", "")
}

func (r latencyResult) rows() string {
	return latencyRow(r.Test, r.Net, r.Size, cell(r.P50), cell(r.P90), cell(r.P99), cell(r.P999), cell(r.Max),
		cell(&r.NsPerOp), exactCell(r.AllocsPerOp), r.remarks())
}

func latencyRow(cells ...any) string {
	return line("%-10s %-3s %9s %8s %8s %8s %8s %8s %10s %9s  %s", cells...)
}

// remarks adds the figures that have no column to the spec's remark.
func (r result) remarks() string {
	parts := []string{remark(r.spec)}
	if r.LeastPerQP != nil {
		parts = append(parts, fmt.Sprintf("%d to %d messages a QP", *r.LeastPerQP, *r.MostPerQP))
	}
	if r.Resent != nil && (*r.Resent > 0 || r.QPs > 1 || r.Loss > 0) {
		parts = append(parts, fmt.Sprintf("%d packets resent", *r.Resent))
	}
	return strings.TrimPrefix(strings.Join(parts, ", "), ", ")
}

func row(cells ...any) string {
	return line("%-10s %-3s %9s %8s %8s %8s %8s %10s %9s  %s", cells...)
}

func line(format string, cells ...any) string {
	return strings.TrimRight("  "+fmt.Sprintf(format, cells...), " ") + "\n"
}

func exactCell(v *float64) string {
	if v == nil {
		return absent
	}
	return strconv.FormatFloat(*v, 'f', -1, 64)
}

// cell shows three significant digits, within six decimals.
func cell(v *float64) string {
	if v == nil {
		return absent
	}
	if *v == 0 {
		return "0"
	}
	decimals := min(max(2-math.Floor(math.Log10(*v)), 0), 6)
	return strconv.FormatFloat(*v, 'f', int(decimals), 64)
}

// remark says what the other columns leave out.
func remark(s spec) string {
	if t := find(baselines, s.Test); t != nil {
		return "baseline: " + t.about
	}
	if o, ok := outsiders[s.Test]; ok {
		return o.about
	}
	var parts []string
	if s.Regions == 1 {
		parts = append(parts, "one hot key")
	}
	if s.Regions > 1 {
		parts = append(parts, fmt.Sprintf("random keys among %d", s.Regions))
	}
	if s.Checkers > 1 {
		parts = append(parts, fmt.Sprintf("%d goroutines", s.Checkers))
	}
	if s.Registering {
		parts = append(parts, "while another registers")
	}
	if s.MTU != 0 && s.MTU != verbs.MTU4096 {
		parts = append(parts, fmt.Sprintf("MTU %d", s.MTU))
	}
	if s.QPs > 1 {
		parts = append(parts, fmt.Sprintf("%d QPs", s.QPs))
	}
	if s.Chain > 1 {
		parts = append(parts, fmt.Sprintf("chains of %d", s.Chain))
	}
	if s.Conns > 0 {
		parts = append(parts, fmt.Sprintf("%d %s × %d messages", s.Conns, qpTypes[s.Type], s.Iters))
	} else if s.Iters > 0 {
		parts = append(parts, fmt.Sprintf("%d iterations against perftest", s.Iters))
	}
	if s.Loss > 0 {
		parts = append(parts, fmt.Sprintf("%v loss", s.Loss))
	}
	if s.RcvBuf > 0 {
		parts = append(parts, fmt.Sprintf("%v buffer", s.RcvBuf))
	}
	if s.OneCore {
		parts = append(parts, "one core")
	}
	if s.Procs > 0 {
		parts = append(parts, fmt.Sprintf("GOMAXPROCS=%d", s.Procs))
	}
	return strings.Join(parts, ", ")
}
