package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/goroce/goroce/bench/internal/chart"
)

var sweepSizes = sizeList{64, 256, kib, 4 * kib, 16 * kib, 64 * kib, 256 * kib, mib}

// sweepPanels are the sections of a sweep, and the panels of its chart.
var sweepPanels = []struct {
	title  string
	figure metric
	curves []sweepCurve
}{
	{"SEND latency in µs, half a round trip", latency, []sweepCurve{
		{"send_lat", "goroce", ""}, {"ucx_send", "UCX over TCP", netTCP}, {"fi_send", "libfabric over reliable UDP (mean)", netUDP},
	}},
	{"WRITE bandwidth in GB/s", bandwidth, []sweepCurve{{"write_bw", "goroce", ""}, {"ucx_write", "UCX over TCP", netTCP}}},
}

type sweepCurve struct {
	test, name string
	peerNet    network // none for goroce's own
}

// planSweep has the peers take their turn at each size, so that a burst of other
// load does not land on one curve. s has the flags for goroce's tests.
func (c *command) planSweep(s spec) (plan []section, err error) {
	if len(c.sizes) == 0 {
		c.sizes = sweepSizes
	}
	for _, panel := range sweepPanels {
		sec := section{title: panel.title}
		for _, size := range c.sizes {
			for _, curve := range panel.curves {
				specs := []spec{{Test: curve.test, Net: curve.peerNet, Size: size}}
				if curve.peerNet == "" {
					s.Test, s.Size = curve.test, size
					if specs, err = specsOfSize(find(tests, s.Test), s); err != nil {
						return nil, err
					}
				}
				sec.specs = append(sec.specs, specs...)
			}
		}
		plan = append(plan, sec)
	}
	if c.has("rounds") {
		plan = slices.Repeat(plan, c.rounds)
	}
	return plan, nil
}

// sweepAndDraw opens the file first, so that a bad name wastes no run. A run that
// fails leaves an old chart as it was.
func (c *command) sweepAndDraw(ctx context.Context, out printer) error {
	file, err := os.OpenFile(c.svg, os.O_WRONLY|os.O_CREATE, 0o666)
	if err == nil {
		err = file.Close()
	}
	if err != nil {
		return fmt.Errorf("-svg: %w", err)
	}
	results, err := c.runPlan(ctx, out)
	if err != nil {
		return err
	}
	return os.WriteFile(c.svg, drawChart(results), 0o666)
}

// drawChart draws the results of a sweep: at each size, the median of its rounds.
func drawChart(results []outcome) []byte {
	var panels []chart.Panel
	for _, p := range sweepPanels {
		panel := chart.Panel{Title: p.title}
		for _, c := range p.curves {
			curve := chart.Curve{Name: c.name, Dashed: c.peerNet != ""}
			bySize := map[byteSize][]float64{}
			for _, r := range results {
				// A coarse clock can give a latency of zero, which has no logarithm.
				if s := r.(result).spec; s.Test == c.test && p.figure.of(r) > 0 {
					bySize[s.Size] = append(bySize[s.Size], p.figure.of(r))
				}
			}
			for _, size := range slices.Sorted(maps.Keys(bySize)) {
				curve.Points = append(curve.Points, chart.Point{X: float64(size), Y: median(bySize[size])})
			}
			if len(curve.Points) > 0 {
				panel.Curves = append(panel.Curves, curve)
			}
		}
		if len(panel.Curves) > 0 {
			panels = append(panels, panel)
		}
	}
	return chart.SVG(panels, func(x float64) string { return byteSize(x).String() })
}
