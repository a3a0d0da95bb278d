package measure

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Figures are those that apply to a test, by their keys in JSON.
type Figures map[string]float64

// A Result is a spec and its figures.
type Result struct {
	Spec
	Figures Figures `json:"-"`

	// For the connect test.
	FirstFailure string      `json:"first_failure,omitempty"`
	Client       *HostReport `json:"client,omitempty"`
	Server       *HostReport `json:"server,omitempty"`
}

// MarshalJSON returns one object, in which the figures follow the fields.
func (r Result) MarshalJSON() ([]byte, error) {
	type fields Result // without this method
	object, err := json.Marshal(fields(r))
	if err != nil || len(r.Figures) == 0 {
		return object, err
	}
	figures, err := json.Marshal(r.Figures)
	return fmt.Appendf(object[:len(object)-1], ",%s", bytes.TrimPrefix(figures, []byte("{"))), err
}

// newResult returns the figures that follow from the mean time of an operation.
func newResult(s Spec, k Kind, nsPerOp float64) Result {
	f := Figures{"ns_per_op": Round(nsPerOp)}
	if k == Stream {
		f["gb_per_s"], f["mmsg_per_s"] = Round(float64(s.Size)/nsPerOp), Round(1e3/nsPerOp)
	}
	return Result{Spec: s, Figures: f}
}

var quantiles = map[string]float64{"p50_us": 0.5, "p90_us": 0.9, "p99_us": 0.99, "p99_9_us": 0.999}

// result returns the figures of the rounds so far.
func (m *meter) result() Result {
	s, kind, opsPerLap := m.env.Spec, m.env.kind, 1.0
	if kind == PingPong {
		opsPerLap = 2
	}
	ops := float64(m.ops) * opsPerLap
	r := newResult(s, kind, float64(max(m.elapsed, 1))/ops)
	r.Figures["allocs_per_op"] = Round(math.Round(float64(m.client.Allocs+m.server.Allocs)/ops*1e3) / 1e3)
	if kind.IsLatency() {
		for key, q := range quantiles {
			r.Figures[key] = Round(float64(m.trips.quantile(q)) / opsPerLap / 1e3)
		}
		r.Figures["max_us"] = Round(float64(m.trips.longest) / opsPerLap / 1e3)
	}
	if kind == Stream && s.QPs > 1 {
		r.Figures["least_per_qp"], r.Figures["most_per_qp"] = float64(slices.Min(m.shares)), float64(slices.Max(m.shares))
	}
	if s.QPs > 0 {
		r.Figures["resent_pkts"] = float64(m.client.Resent + m.server.Resent)
	}
	return r
}

// Round rounds v to five significant digits.
func Round(v float64) float64 {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 5, 64), 64) // parses whatever it formats
	return v
}

// A HostReport is one side's account of a connect test.
type HostReport struct {
	Received       uint64            `json:"received"`
	Dropped        int               `json:"dropped"`
	PeakGoroutines int               `json:"peak_goroutines"`
	Left           Leftovers         `json:"left"`
	Counters       map[string]uint64 `json:"counters"`
}

// Leftovers are what remains after timewait.
type Leftovers struct {
	Goroutines int    `json:"goroutines"`
	QPs        int    `json:"qps"`
	IDs        uint64 `json:"cm_ids"`
}
