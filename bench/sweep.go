package main

import "github.com/goroce/goroce/bench/internal/measure"

var sweepSizes = measure.Sizes{64, 256, measure.KiB, 4 * measure.KiB, 16 * measure.KiB, 64 * measure.KiB, 256 * measure.KiB, measure.MiB}

// A panel is a section of a sweep, and a pair of axes in its chart.
type panel struct {
	title  string
	figure *metric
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

// planSweep returns the plan of a sweep over sizes, or the default ones if there are none.
// s has the flags for goroce's tests, which with the peers run over shm too. All take their
// turn at each size, so that a burst of other load does not land on one curve.
func planSweep(s measure.Spec, sizes measure.Sizes, withPeers bool) (plan []section, _ error) {
	if len(sizes) == 0 {
		sizes = sweepSizes
	}
	for _, panel := range panels {
		sec := section{Title: panel.title}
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
				sec.Specs = append(sec.Specs, point)
			}
		}
		plan = append(plan, sec)
	}
	return plan, nil
}
