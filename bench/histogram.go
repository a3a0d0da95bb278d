package main

import (
	"math"
	"math/bits"
	"time"
)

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
