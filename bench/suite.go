package main

import (
	"context"
	"fmt"
	"time"

	"github.com/goroce/goroce/bench/internal/measure"
)

// A Section is a group of rows in the table.
type Section struct {
	Title string
	Specs []measure.Spec
}

// Overview is what runs when no test is named.
func Overview() []Section {
	latencies := func(net measure.Network) []measure.Spec {
		return []measure.Spec{
			measure.Verbs("send_lat", net, 64), measure.Verbs("write_lat", net, 64),
			measure.Verbs("read_lat", net, 64), measure.Verbs("atomic_lat", net, measure.CounterSize),
		}
	}
	rates := func(net measure.Network) []measure.Spec {
		chained := measure.Verbs("write_bw", net, 64)
		chained.Chain = 16
		return []measure.Spec{measure.Verbs("send_bw", net, 64), measure.Verbs("write_bw", net, 64), chained}
	}
	bandwidths := func(net measure.Network) []measure.Spec {
		return []measure.Spec{measure.Verbs("send_bw", net, measure.MiB), measure.Verbs("write_bw", net, measure.MiB), measure.Verbs("read_bw", net, measure.MiB)}
	}
	sections := []Section{
		{"Latency between two processes (half a round trip; a whole one for read and atomic)",
			append(latencies(measure.UDP), measure.Reference("udp_lat", 64), measure.Reference("tcp_lat", 64))},
		{"Message rate between two processes", append(rates(measure.UDP), measure.Reference("udp_bw", 64), measure.Reference("tcp_bw", 64))},
		{"Bandwidth between two processes", append(bandwidths(measure.UDP), measure.Reference("udp_bw", 4*measure.KiB), measure.Reference("tcp_bw", measure.MiB))},
		{"Sockets between two processes (latency is half a round trip)", []measure.Spec{
			{Test: "socket_lat", Net: measure.UDP, Size: 64}, measure.Reference("tcp_rr", 64),
			{Test: "socket_bw", Net: measure.UDP, Size: measure.MiB}, measure.Reference("tcp_bw", measure.MiB),
		}},
	}
	if measure.SHM.Available() {
		sections = append(sections, []Section{
			{"Latency through shared memory", latencies(measure.SHM)},
			{"Message rate through shared memory", rates(measure.SHM)},
			{"Bandwidth through shared memory", bandwidths(measure.SHM)},
		}...)
	}
	return append(sections, []Section{
		{"Latency in process", latencies(measure.Sim)},
		{"Message rate in process", rates(measure.Sim)},
		{"Bandwidth in process", append(bandwidths(measure.Sim), measure.Reference("memmove", measure.MiB))},
	}...)
}

// Run prints each result of the plan as soon as it has been measured.
func Run(ctx context.Context, r *measure.Runner, plan []Section, out *Printer) (results []measure.Result, _ error) {
	for _, section := range plan {
		for _, s := range section.Specs {
			if r.Lacks(s) {
				continue
			}
			result, err := r.Measure(ctx, s)
			if err != nil {
				return nil, fmt.Errorf("%v: %w", s, err)
			}
			if err := out.Print(section.Title, result); err != nil {
				return nil, err
			}
			results, r.LastOutput = append(results, result), time.Now()
		}
	}
	return results, nil
}

var sweepSizes = measure.Sizes{64, 256, measure.KiB, 4 * measure.KiB, 16 * measure.KiB, 64 * measure.KiB, 256 * measure.KiB, measure.MiB}

// A panel is a section of a sweep, and a pair of axes in its chart.
type panel struct {
	title  string
	figure metric
	curves []curve
}

// A curve is a test on a network. Its colour shows on both white and black.
type curve struct {
	test         string
	net          measure.Network
	name, colour string
}

const blue, green, orange, red, purple = "#2f81f7", "#2da44e", "#d9730d", "#e5534b", "#a371f7"

var panels = []panel{
	{"SEND latency in µs, half a round trip", latency, []curve{
		{"send_lat", measure.UDP, "goroce over UDP", blue},
		{"send_lat", measure.Sim, "goroce in process", blue},
		{"ucx_send", measure.TCP, "UCX over TCP", orange},
		{"send_lat", measure.SHM, "goroce over shm", green},
		{"ucx_shm_send", measure.SHM, "UCX over shared memory", red},
		{"fi_send", measure.UDP, "libfabric over reliable UDP (mean)", purple},
	}},
	{"WRITE bandwidth in GB/s", bandwidth, []curve{
		{"write_bw", measure.UDP, "goroce over UDP", blue},
		{"write_bw", measure.Sim, "goroce in process", blue},
		{"ucx_write", measure.TCP, "UCX over TCP", orange},
		{"write_bw", measure.SHM, "goroce over shm", green},
		{"ucx_shm_send_bw", measure.SHM, "UCX over shared memory (sends)", red},
	}},
}

// Sweep returns the plan of a sweep over sizes, or the default ones if there are none.
// s has the flags for goroce's tests, which with the peers run over shm too. All take their
// turn at each size, so that a burst of other load does not land on one curve.
func Sweep(s measure.Spec, sizes measure.Sizes, withPeers bool) (plan []Section, _ error) {
	if len(sizes) == 0 {
		sizes = sweepSizes
	}
	for _, panel := range panels {
		section := Section{Title: panel.title}
		for _, s.Size = range sizes {
			for _, curve := range panel.curves {
				s.Test = curve.test
				t, point := measure.Find(s.Test), s
				switch {
				case t.IsReference():
					point = measure.Reference(s.Test, s.Size)
				case curve.net == s.Net:
					if err := t.Validate(s); err != nil {
						return nil, err
					}
				case curve.net == measure.SHM && withPeers && measure.SHM.Available():
					point.Net, point.RcvBuf = measure.SHM, 0
				default:
					continue
				}
				section.Specs = append(section.Specs, point)
			}
		}
		plan = append(plan, section)
	}
	return plan, nil
}
