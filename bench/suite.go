package main

import (
	"context"
	"fmt"
	"time"

	"github.com/goroce/goroce/bench/internal/measure"
	"github.com/goroce/goroce/bench/internal/spec"
)

// A Section is a group of rows in the table.
type Section struct {
	Title string
	Specs []spec.Spec
}

// Overview is what runs when no test is named.
func Overview() []Section {
	latencies := func(net spec.Network) []spec.Spec {
		return []spec.Spec{
			spec.Verbs("send_lat", net, 64), spec.Verbs("write_lat", net, 64),
			spec.Verbs("read_lat", net, 64), spec.Verbs("atomic_lat", net, measure.CounterSize),
		}
	}
	rates := func(net spec.Network) []spec.Spec {
		chained := spec.Verbs("write_bw", net, 64)
		chained.Chain = 16
		return []spec.Spec{spec.Verbs("send_bw", net, 64), spec.Verbs("write_bw", net, 64), chained}
	}
	bandwidths := func(net spec.Network) []spec.Spec {
		return []spec.Spec{spec.Verbs("send_bw", net, spec.MiB), spec.Verbs("write_bw", net, spec.MiB), spec.Verbs("read_bw", net, spec.MiB)}
	}
	sections := []Section{
		{"Latency between two processes (half a round trip; a whole one for read and atomic)",
			append(latencies(spec.UDP), measure.Reference("udp_lat", 64), measure.Reference("tcp_lat", 64))},
		{"Message rate between two processes", append(rates(spec.UDP), measure.Reference("udp_bw", 64), measure.Reference("tcp_bw", 64))},
		{"Bandwidth between two processes", append(bandwidths(spec.UDP), measure.Reference("udp_bw", 4*spec.KiB), measure.Reference("tcp_bw", spec.MiB))},
		{"Sockets between two processes (latency is half a round trip)", []spec.Spec{
			{Test: "socket_lat", Net: spec.UDP, Size: 64}, measure.Reference("tcp_rr", 64),
			{Test: "socket_bw", Net: spec.UDP, Size: spec.MiB}, measure.Reference("tcp_bw", spec.MiB),
		}},
	}
	if spec.SHM.Available() {
		sections = append(sections, []Section{
			{"Latency through shared memory", latencies(spec.SHM)},
			{"Message rate through shared memory", rates(spec.SHM)},
			{"Bandwidth through shared memory", bandwidths(spec.SHM)},
		}...)
	}
	return append(sections, []Section{
		{"Latency in process", latencies(spec.Sim)},
		{"Message rate in process", rates(spec.Sim)},
		{"Bandwidth in process", append(bandwidths(spec.Sim), measure.Reference("memmove", spec.MiB))},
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

var sweepSizes = spec.Sizes{64, 256, spec.KiB, 4 * spec.KiB, 16 * spec.KiB, 64 * spec.KiB, 256 * spec.KiB, spec.MiB}

// A panel is a section of a sweep, and a pair of axes in its chart.
type panel struct {
	title  string
	figure metric
	curves []curve
}

// A curve is a test on a network. Its colour shows on both white and black.
type curve struct {
	test         string
	net          spec.Network
	name, colour string
}

const blue, green, orange, red, purple = "#2f81f7", "#2da44e", "#d9730d", "#e5534b", "#a371f7"

var panels = []panel{
	{"SEND latency in µs, half a round trip", latency, []curve{
		{"send_lat", spec.UDP, "goroce over UDP", blue},
		{"send_lat", spec.Sim, "goroce in process", blue},
		{"ucx_send", spec.TCP, "UCX over TCP", orange},
		{"send_lat", spec.SHM, "goroce over shm", green},
		{"ucx_shm_send", spec.SHM, "UCX over shared memory", red},
		{"fi_send", spec.UDP, "libfabric over reliable UDP (mean)", purple},
	}},
	{"WRITE bandwidth in GB/s", bandwidth, []curve{
		{"write_bw", spec.UDP, "goroce over UDP", blue},
		{"write_bw", spec.Sim, "goroce in process", blue},
		{"ucx_write", spec.TCP, "UCX over TCP", orange},
		{"write_bw", spec.SHM, "goroce over shm", green},
		{"ucx_shm_send_bw", spec.SHM, "UCX over shared memory (sends)", red},
	}},
}

// Sweep returns the plan of a sweep over sizes, or the default ones if there are none.
// s has the flags for goroce's tests, which with the peers run over shm too. All take their
// turn at each size, so that a burst of other load does not land on one curve.
func Sweep(s spec.Spec, sizes spec.Sizes, withPeers bool) (plan []Section, _ error) {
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
				case curve.net == spec.SHM && withPeers && spec.SHM.Available():
					point.Net, point.RcvBuf = spec.SHM, 0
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
