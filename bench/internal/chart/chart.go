// Package chart draws curves on logarithmic axes, as SVG. The picture has no
// background, and colours that show on both white and black.
package chart

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strconv"
)

// A Panel is one pair of axes.
type Panel struct {
	Title  string
	Curves []Curve
}

// A Curve has a colour by its name, the same in every panel.
type Curve struct {
	Name   string
	Dashed bool
	Points []Point // in the order of X; both coordinates must be positive
}

// A Point is one measurement.
type Point struct{ X, Y float64 }

// The measures of a panel, in pixels.
const (
	width, height            = 460, 370
	left, right, top, bottom = 52, 436, 36, 290
	maxTicks                 = 8
	ink                      = "#7a828c" // contrast 3.9 with white, and 4.9 with GitHub's dark page
)

var colours = []string{"#2f81f7", "#d9730d", "#a371f7", "#2da44e", "#e5534b"}

type canvas struct {
	bytes.Buffer
	xLabel  func(float64) string
	colours map[string]string
}

// SVG draws the panels side by side. The X axes have ticks at powers of two,
// named by xLabel. Each panel needs at least one point.
func SVG(panels []Panel, xLabel func(float64) string) []byte {
	c := &canvas{xLabel: xLabel, colours: map[string]string{}}
	c.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`,
		width*len(panels), height)
	for i, p := range panels {
		c.add(`<g transform="translate(%d 0)">`, i*width)
		c.panel(p)
		c.add(`</g>`)
	}
	c.add(`</svg>`)
	return c.Bytes()
}

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, attributes, text string) {
	c.add(`<text x="%.1f" y="%.1f" fill="%s" %s>%s</text>`, x, y, ink, attributes, html.EscapeString(text))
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

func newAxis(base, least, most, from, to float64) axis {
	const slack = 1e-9 // keeps an exact power from being rounded past itself
	low := int(math.Floor(math.Log(least)/math.Log(base) + slack))
	high := int(math.Ceil(math.Log(most)/math.Log(base) - slack))
	return axis{base, low, max(high, low+1), from, to}
}

func (a axis) place(v float64) float64 {
	return a.from + (a.to-a.from)*(math.Log(v)/math.Log(a.base)-float64(a.low))/float64(a.high-a.low)
}

func (c *canvas) panel(p Panel) {
	least, most := Point{math.Inf(1), math.Inf(1)}, Point{}
	for _, curve := range p.Curves {
		for _, pt := range curve.Points {
			least, most = Point{min(least.X, pt.X), min(least.Y, pt.Y)}, Point{max(most.X, pt.X), max(most.Y, pt.Y)}
		}
	}
	x, y := newAxis(2, least.X, most.X, left, right), newAxis(10, least.Y, most.Y, bottom, top)
	c.text(left, top-16, `font-size="14" font-weight="bold"`, p.Title)
	c.grid(x, y)
	for i, curve := range p.Curves {
		var path []byte
		for _, pt := range curve.Points {
			path = fmt.Appendf(path, " %.1f,%.1f", x.place(pt.X), y.place(pt.Y))
			c.add(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x.place(pt.X), y.place(pt.Y), c.colour(curve))
		}
		c.stroke(curve, string(path[1:]))
		keyX, keyY := left+i%2*(right-left)/2, bottom+42+i/2*20
		c.stroke(curve, fmt.Sprintf("%d,%d %d,%[2]d", keyX, keyY, keyX+26))
		c.text(float64(keyX+32), float64(keyY+4), "", curve.Name)
	}
}

func (c *canvas) grid(x, y axis) {
	for e := x.low; e <= x.high; e += (x.high-x.low)/maxTicks + 1 {
		v := math.Ldexp(1, e)
		c.gridLine(x.place(v), top, x.place(v), bottom, 0.3)
		c.text(x.place(v), bottom+18, `text-anchor="middle"`, c.xLabel(v))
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

func (c *canvas) colour(curve Curve) string {
	if c.colours[curve.Name] == "" {
		c.colours[curve.Name] = colours[len(c.colours)%len(colours)]
	}
	return c.colours[curve.Name]
}

func (c *canvas) stroke(curve Curve, points string) {
	dashes := "none"
	if curve.Dashed {
		dashes = "6 4"
	}
	c.add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`, points, c.colour(curve), dashes)
}
