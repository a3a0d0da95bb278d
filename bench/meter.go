package main

import (
	"context"
	"time"
)

// A tally is the sum of some rounds.
type tally struct {
	ops     uint64
	elapsed time.Duration
	cost    cost // of both ends
	trips   histogram
	// shares are the messages of a stream that each QP completed before a round's
	// time was up. The rest say nothing of fairness: a round waits for them all.
	shares []uint64
}

// A meter counts and times the operations of one round. Its methods do not
// allocate.
type meter struct {
	ctx    context.Context
	done   <-chan struct{} // ctx.Done(), which is too slow to call in a spin
	step   func() error
	trips  *histogram
	shares []uint64

	start   time.Time
	length  time.Duration
	lastLap time.Duration
	ops     uint64
}

func newMeter(ctx context.Context, length time.Duration, step func() error, sum *tally) *meter {
	return &meter{ctx: ctx, done: ctx.Done(), step: step, trips: &sum.trips, shares: sum.shares, length: length}
}

// lap counts one round trip, which began when the last ended, and reports
// whether the round goes on.
func (m *meter) lap() bool {
	now := time.Since(m.start)
	m.trips.add(now - m.lastLap)
	m.lastLap = now
	m.ops++
	return now < m.length
}

// count counts n operations, and reports whether the round goes on.
func (m *meter) count(n int) bool {
	m.ops += uint64(n)
	return time.Since(m.start) < m.length
}

// yield lets a server that shares the goroutine take a step. It fails once the
// trial has been aborted, which is what ends a wait for a dead peer.
func (m *meter) yield() error {
	select {
	case <-m.done:
		return context.Cause(m.ctx)
	default:
	}
	if m.step != nil {
		return m.step()
	}
	return nil
}
