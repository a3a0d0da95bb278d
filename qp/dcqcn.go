package qp

import (
	"math"
	"time"

	"github.com/goroce/goroce/internal/link"
)

// A dcqcn is the sender's half of DCQCN: a rate that each congestion notification cuts, and that
// time and sent bytes raise again. The rules and constants are those of Zhu et al., "Congestion
// Control for Large-Scale RDMA Deployments", SIGCOMM 2015. Rates are in bytes a second.
//
// It has no timer. Whoever needs the rate first calls advance.
type dcqcn struct {
	line, current, target float64
	alpha                 float64      // how congested the path has lately been, from 0 to 1
	nextAt                link.Instant // when the rate lets the next packet go

	// Since the last cut.
	periodEnd              link.Instant
	bytes                  int // towards the next byte stage
	timeStages, byteStages int
}

const (
	dcqcnPeriod     = 55 * time.Microsecond // of the rate's increase, and of alpha's decay
	dcqcnStageBytes = 10_000_000
	dcqcnGain       = 1.0 / 256
	// For so many stages after a cut, the rate only closes in on what it was.
	fastRecoveryStages = 5
	// These are fractions of the line rate. The paper's step is 40 Mb/s of 40 Gb/s.
	additiveStep, hyperStep, lowestRate = 1.0 / 1000, 1.0 / 200, 1.0 / 10_000
)

func newDCQCN(line float64) dcqcn { return dcqcn{line: line, current: line, target: line, alpha: 1} }

// limiting reports whether the rate is below the line's.
func (d *dcqcn) limiting() bool { return d.current < d.line }

// cut takes a congestion notification.
func (d *dcqcn) cut(now link.Instant) {
	d.advance(now)
	if !d.limiting() {
		d.alpha = 1 // a flow that has recovered starts afresh
	}
	d.target, d.current = d.current, max(d.current*(1-d.alpha/2), d.line*lowestRate)
	d.alpha += dcqcnGain * (1 - d.alpha)
	d.periodEnd, d.bytes, d.timeStages, d.byteStages = now.Add(dcqcnPeriod), 0, 0, 0
}

// advance runs the periods that have ended. About a thousand bring any rate back to the line's.
func (d *dcqcn) advance(now link.Instant) {
	for ; d.periodEnd <= now && d.limiting(); d.periodEnd = d.periodEnd.Add(dcqcnPeriod) {
		d.alpha *= 1 - dcqcnGain
		d.timeStages++
		before := d.current
		d.increase()
		if d.nextAt > d.periodEnd { // the rest of the wait passes at the new rate
			d.nextAt = d.periodEnd.Add(time.Duration(float64(d.nextAt.Sub(d.periodEnd)) * before / d.current))
		}
	}
}

// nextChange returns when a packet that waits may go, or its wait may shorten.
func (d *dcqcn) nextChange() link.Instant {
	if d.limiting() {
		return min(d.nextAt, d.periodEnd)
	}
	return d.nextAt
}

func (d *dcqcn) onSent(bytes int) {
	d.nextAt = d.nextAt.Add(d.transmission(bytes))
	d.bytes += bytes
	if d.bytes >= dcqcnStageBytes {
		d.bytes, d.byteStages = 0, d.byteStages+1
		d.increase()
	}
}

func (d *dcqcn) increase() {
	switch {
	case min(d.timeStages, d.byteStages) > fastRecoveryStages:
		d.target += d.line * hyperStep
	case max(d.timeStages, d.byteStages) > fastRecoveryStages:
		d.target += d.line * additiveStep
	}
	d.target = min(d.target, d.line)
	d.current = (d.current + d.target) / 2
	if d.line-d.current < d.line*lowestRate {
		d.current = d.line
	}
}

// transmission returns the time that so many bytes take at the current rate.
func (d *dcqcn) transmission(bytes int) time.Duration {
	return time.Duration(math.Ceil(float64(bytes) * float64(time.Second) / d.current))
}
