package main

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	panelWidth, panelHeight = 250.0, 130.0
	columnWidth, rowHeight  = 305.0, 190.0
	// These show on a light page and on a dark one.
	grey, blue, orange = "#7a828c", "#2f81f7", "#d9730d"
)

// chart draws a column for each result: the rate of each sender, and below it the queue.
func chart(results []*result) []byte {
	var fastest, longest float64
	for _, r := range results {
		fastest, longest = max(fastest, slices.Max(slices.Concat(r.rates[:]...))), max(longest, slices.Max(r.queue))
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" font-family="sans-serif" font-size="12" fill="%s">`+"\n",
		columnWidth*float64(len(results))+10, 2*rowHeight, grey)
	for i, r := range results {
		x := 40 + columnWidth*float64(i)
		panel{r.name + ": Gb/s of each sender", blue, 1, fastest, ratePeriod}.draw(&svg, x, 30, r.rates[:]...)
		panel{r.name + ": MB in the queue", orange, 1e6, longest, queuePeriod}.draw(&svg, x, 30+rowHeight, r.queue)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

// A panel shows values from zero to at least most, of which there is one for each period.
type panel struct {
	title, color string
	unit, most   float64
	period       time.Duration
}

func (p panel) draw(svg *bytes.Buffer, left, top float64, lines ...[]float64) {
	units := math.Ceil(p.most / p.unit)
	x := func(t time.Duration) float64 { return panelWidth * float64(t) / float64(duration) }
	y := func(v float64) float64 { return panelHeight * (1 - v/(units*p.unit)) }
	fmt.Fprintf(svg, `<g transform="translate(%g %g)">`+"\n"+`<text y="-12" font-weight="bold">%s</text>`+"\n", left, top, p.title)
	for n := range int(units) + 1 {
		at := y(float64(n) * p.unit)
		fmt.Fprintf(svg, `<path d="M0 %.1fh%g" stroke="%s" stroke-opacity="0.3"/><text x="-6" y="%.1f" text-anchor="end">%d</text>`+"\n", at, panelWidth, grey, at+4, n)
	}
	for t := time.Duration(0); t <= duration; t += duration / 4 {
		fmt.Fprintf(svg, `<text x="%.1f" y="%g" text-anchor="middle">%d ms</text>`+"\n", x(t), panelHeight+18, t.Milliseconds())
	}
	for _, line := range lines {
		fmt.Fprintf(svg, `<polyline fill="none" stroke="%s" stroke-opacity="0.7" points="`, p.color)
		for i, v := range line {
			fmt.Fprintf(svg, "%.1f,%.1f ", x(time.Duration(i+1)*p.period), y(v))
		}
		svg.WriteString("\"/>\n")
	}
	svg.WriteString("</g>\n")
}
