package main

import (
	"encoding/json"
	"io"
	"math"
	"slices"
	"strconv"
	"time"
)

// A result is a spec and its figures. Those that do not apply are nil.
type result struct {
	spec
	P50         *float64 `json:"p50_us,omitempty"`
	P90         *float64 `json:"p90_us,omitempty"`
	P99         *float64 `json:"p99_us,omitempty"`
	P999        *float64 `json:"p99_9_us,omitempty"`
	Max         *float64 `json:"max_us,omitempty"`
	GBPerS      *float64 `json:"gb_per_s,omitempty"`
	MmsgPerS    *float64 `json:"mmsg_per_s,omitempty"`
	NsPerOp     float64  `json:"ns_per_op"`
	AllocsPerOp *float64 `json:"allocs_per_op,omitempty"`
	Resent      *uint64  `json:"resent_pkts,omitempty"`
	// The messages of the QPs that completed the fewest and the most.
	LeastPerQP *uint64 `json:"least_per_qp,omitempty"`
	MostPerQP  *uint64 `json:"most_per_qp,omitempty"`
}

func newResult(s spec, k kind, t *tally) result {
	opsPerLap := 1.0
	if k == pingPong {
		opsPerLap = 2
	}
	ops, ns := float64(t.ops)*opsPerLap, float64(t.elapsed)
	r := result{spec: s, NsPerOp: *figure(ns / ops), AllocsPerOp: figure(math.Round(float64(t.cost.Allocs)/ops*1e3) / 1e3)}
	switch k {
	case pingPong, roundTrip:
		micros := func(d time.Duration) *float64 { return figure(float64(d) / opsPerLap / 1e3) }
		r.P50, r.P90 = micros(t.trips.quantile(0.50)), micros(t.trips.quantile(0.90))
		r.P99, r.P999 = micros(t.trips.quantile(0.99)), micros(t.trips.quantile(0.999))
		r.Max = micros(t.trips.longest)
	case stream:
		r.GBPerS = figure(ops * float64(s.Size) / ns)
		r.MmsgPerS = figure(ops / ns * 1e3)
		if len(t.shares) > 1 {
			least, most := slices.Min(t.shares), slices.Max(t.shares)
			r.LeastPerQP, r.MostPerQP = &least, &most
		}
	case serial, lookup, lifetime, rest:
	}
	if resent := t.cost.Resent; s.QPs > 0 {
		r.Resent = &resent
	}
	return r
}

// figure rounds v to five significant digits.
func figure(v float64) *float64 {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 5, 64), 64) // parses whatever it formats
	return &v
}

// An outcome is a result of any test. It marshals to JSON, and has lines for a table.
type outcome interface {
	heading() string
	rows() string
}

// A printer writes results, each under the title of its section.
type printer interface {
	print(title string, r outcome) error
}

type jsonLines struct{ w io.Writer }

func (j jsonLines) print(_ string, r outcome) error { return json.NewEncoder(j.w).Encode(r) }
