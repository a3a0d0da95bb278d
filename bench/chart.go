package main

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/goroce/goroce/bench/internal/measure"
)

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

// The measures of a panel, in pixels.
const (
	width, height            = 460, 390
	left, right, top, bottom = 52, 436, 36, 290
	keyColumn                = 160
	maxTicks                 = 8
	ink                      = "#7a828c" // contrast 3.9 with white, and 4.9 with GitHub's dark page
)

// drawSweep draws the results of a sweep as SVG, on logarithmic axes and with no
// background: at each size, the median of its rounds.
func drawSweep(results []measure.Result) []byte {
	c := new(canvas)
	c.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`,
		width*len(panels), height)
	for i, p := range panels {
		c.add(`<g transform="translate(%d 0)">`, i*width)
		c.panel(p, results)
		c.add(`</g>`)
	}
	c.add(`</svg>`)
	return c.Bytes()
}

// medians returns the points of a curve, from left to right.
func medians(results []measure.Result, c curve, m *metric) (xs, ys []float64) {
	bySize := map[measure.Size][]measure.Result{}
	for _, r := range results {
		if r.Test == c.test && r.Net == c.net && m.of(r.Figures) > 0 { // a coarse clock can give a latency of zero, which has no logarithm
			bySize[r.Size] = append(bySize[r.Size], r)
		}
	}
	for _, size := range slices.Sorted(maps.Keys(bySize)) {
		xs, ys = append(xs, float64(size)), append(ys, summarize(bySize[size], m).Median)
	}
	return xs, ys
}

type canvas struct{ bytes.Buffer }

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, attributes, text string) {
	c.add(`<text x="%.1f" y="%.1f" fill="%s" %s>%s</text>`, x, y, ink, attributes, text)
}

func (c *canvas) gridLine(x1, y1, x2, y2, opacity float64) {
	c.add(`<path d="M%.1f %.1fL%.1f %.1f" stroke="%s" stroke-opacity="%g"/>`, x1, y1, x2, y2, ink, opacity)
}

// An axis runs from one whole power of its base to another.
type axis struct {
	base      float64
	low, high int // exponents
	from, to  float64
}

func newAxis(base float64, values []float64, from, to float64) axis {
	const slack = 1e-9 // keeps an exact power from being rounded past itself
	low := int(math.Floor(math.Log(slices.Min(values))/math.Log(base) + slack))
	high := int(math.Ceil(math.Log(slices.Max(values))/math.Log(base) - slack))
	return axis{base, low, max(high, low+1), from, to}
}

func (a axis) place(v float64) float64 {
	return a.from + (a.to-a.from)*(math.Log(v)/math.Log(a.base)-float64(a.low))/float64(a.high-a.low)
}

func (c *canvas) panel(p panel, results []measure.Result) {
	var allX, allY []float64
	var drawn []curve
	for _, curve := range p.curves {
		if xs, ys := medians(results, curve, p.figure); xs != nil {
			allX, allY, drawn = append(allX, xs...), append(allY, ys...), append(drawn, curve)
		}
	}
	if drawn == nil {
		return
	}
	x, y := newAxis(2, allX, left, right), newAxis(10, allY, bottom, top)
	c.text(left, top-16, `font-size="14" font-weight="bold"`, p.title)
	c.grid(x, y)
	for i, curve := range drawn {
		var points []string
		xs, ys := medians(results, curve, p.figure)
		for j := range xs {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x.place(xs[j]), y.place(ys[j])))
			c.add(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x.place(xs[j]), y.place(ys[j]), curve.colour)
		}
		c.stroke(curve, strings.Join(points, " "))
		keyX, keyY := left+i%2*keyColumn, bottom+42+i/2*20
		c.stroke(curve, fmt.Sprintf("%d,%d %d,%[2]d", keyX, keyY, keyX+26))
		c.text(float64(keyX+32), float64(keyY+4), "", curve.name)
	}
}

func (c *canvas) grid(x, y axis) {
	for e := x.low; e <= x.high; e += (x.high-x.low)/maxTicks + 1 {
		v := math.Ldexp(1, e)
		c.gridLine(x.place(v), top, x.place(v), bottom, 0.3)
		c.text(x.place(v), bottom+18, `text-anchor="middle"`, measure.Size(v).String())
	}
	for e := y.low; e <= y.high; e++ {
		v := math.Pow10(e)
		c.gridLine(left, y.place(v), right, y.place(v), 0.45)
		c.text(left-7, y.place(v)+4, `text-anchor="end"`, strconv.FormatFloat(v, 'g', 6, 64))
		for step := 2.0; step < 10 && e < y.high; step++ {
			c.gridLine(left, y.place(v*step), right, y.place(v*step), 0.12)
		}
	}
}

func (c *canvas) stroke(curve curve, points string) {
	dashes := "none"
	if measure.Find(curve.test).IsReference() {
		dashes = "6 4"
	}
	c.add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`, points, curve.colour, dashes)
}
