package measure

import (
	"context"
	"math"
	"math/bits"
	"runtime"
	"time"
)

// A meter counts and times a client's operations, over one round or several. The
// methods that a round calls do not allocate.
type meter struct {
	ops            uint64
	elapsed        time.Duration
	client, server cost
	trips          histogram
	// shares are the messages of a stream that each QP completed before a round's
	// time was up. The rest say nothing of fairness: a round waits for them all.
	shares []uint64

	env    *env
	start  time.Time
	length time.Duration
}

// newMeter returns a meter for the client that has e.
func newMeter(e *env) *meter {
	return &meter{env: e, shares: make([]uint64, e.Spec.QPs)}
}

// time runs a round of that length, and adds it to the totals.
func (m *meter) time(length time.Duration, round func(*meter) error) {
	m.env.charge(&m.client, func() {
		m.length, m.start = length, time.Now()
		m.env.try(func() error { return round(m) })
		m.elapsed += time.Since(m.start)
	})
}

// eachTimed returns a client's run that repeats a round trip, and times each from the end of the last.
func eachTimed(trip func() error) func(*meter) error {
	return func(m *meter) (err error) {
		for last := time.Duration(0); err == nil && last < max(m.length, 1); m.ops++ {
			err = trip()
			now := time.Since(m.start)
			m.trips.add(now - last)
			last = now
		}
		return err
	}
}

// inBatches returns a client's run that repeats a batch of n operations.
func inBatches(n int, batch func() error) func(*meter) error {
	return func(m *meter) error {
		err := batch()
		for err == nil && m.count(n) {
			err = batch()
		}
		return err
	}
}

// count counts n operations, and reports whether the round goes on.
func (m *meter) count(n int) bool {
	m.ops += uint64(n)
	return time.Since(m.start) < m.length
}

// yield lets a server that shares the goroutine take a step. It fails once the
// measurement has been aborted, which is what ends a wait for a dead peer.
func (e *env) yield() error {
	select {
	case <-e.done:
		return context.Cause(e.ctx)
	default:
	}
	if f := e.fabric; f != nil && f.step != nil {
		return f.step()
	}
	return nil
}

// spin yields and calls ready, until that reports true or either fails.
func (e *env) spin(ready func() (bool, error)) error {
	for {
		if err := e.yield(); err != nil {
			return err
		}
		if ok, err := ready(); ok || err != nil {
			return err
		}
	}
}

// A cost is what an end and its process have spent.
type cost struct {
	Allocs uint64 // heap objects
	Resent uint64 // request packets
	CPU    time.Duration
}

// charge adds to c what this process and e's device spend during f. The readings
// nest, so that none counts the making of another.
func (e *env) charge(c *cost, f func()) {
	resent, allocs, cpu := e.dev.Counters()["resent_pkts"], memStats().Mallocs, cpuTime()
	f()
	c.CPU += cpuTime() - cpu
	c.Allocs += memStats().Mallocs - allocs
	c.Resent += e.dev.Counters()["resent_pkts"] - resent
}

func memStats() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

// precision is the bits of a duration that are kept after its leading one.
const precision = 8

// A histogram gives the quantiles of any number of durations in fixed memory.
// Its zero value is empty.
type histogram struct {
	total   uint64
	longest time.Duration
	buckets [(64 - precision) << precision]uint64
}

// add records d, which must not be negative.
func (h *histogram) add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-precision-1, 0)
	h.buckets[shift<<precision+int(d>>shift)]++
	h.total++
	h.longest = max(h.longest, d)
}

// quantile returns the least duration that the fraction q of those recorded do
// not exceed, as the middle of its bucket, or zero if there are none.
func (h *histogram) quantile(q float64) time.Duration {
	rank := uint64(math.Ceil(q * float64(h.total)))
	i := 0
	for seen := h.buckets[0]; seen < rank; seen += h.buckets[i] {
		i++
	}
	shift := max(i>>precision-1, 0)
	return min(time.Duration(i-shift<<precision)<<shift+time.Duration(1)<<shift/2, h.longest)
}
