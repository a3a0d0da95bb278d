package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A connectResult is the spec of a connect test and its figures.
type connectResult struct {
	spec
	Loss         fraction   `json:"loss"` // the spec's, shown even if zero
	ConnectS     float64    `json:"connect_s"`
	TransferS    float64    `json:"transfer_s"`
	DisconnectS  float64    `json:"disconnect_s"`
	Failed       uint64     `json:"failed"`
	FirstFailure string     `json:"first_failure,omitempty"`
	Missing      uint64     `json:"missing"`
	Client       hostReport `json:"client"`
	Server       hostReport `json:"server"`
}

// A hostReport is one side's account of a connect test.
type hostReport struct {
	Received       uint64            `json:"received"`
	Dropped        int               `json:"dropped"`
	PeakGoroutines int               `json:"peak_goroutines"`
	Left           leftovers         `json:"left"`
	Counters       map[string]uint64 `json:"counters"`
}

type leftovers struct {
	Goroutines int    `json:"goroutines"`
	QPs        int    `json:"qps"`
	IDs        uint64 `json:"cm_ids"`
}

func (connectResult) heading() string {
	return connectRow("test", "net", "size", "connect s", "transfer s", "disconnect s", "failed", "missing", "")
}

func connectRow(cells ...any) string {
	return line("%-10s %-3s %9s %10s %10s %12s %7v %8v  %s", cells...)
}

// rows has the two sides under the figures. It leaves out counters that are zero on both.
func (r connectResult) rows() string {
	var b strings.Builder
	b.WriteString(connectRow(r.Test, r.Net, r.Size, cell(&r.ConnectS), cell(&r.TransferS), cell(&r.DisconnectS),
		r.Failed, r.Missing, remark(r.spec)))
	if r.FirstFailure != "" {
		fmt.Fprintf(&b, "\n  first failure: %s\n", r.FirstFailure)
	}
	b.WriteString("\n")
	both := func(name string, client, server any) { b.WriteString(line("%-20s %9v %9v", name, client, server)) }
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
	return b.String()
}
