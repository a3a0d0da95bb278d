// Package timers is a heap of deadlines, ordered by time and then by insertion.
package timers

import (
	"container/heap"
	"math"
	"time"
)

// An Instant is a reading of a clock.
type Instant int64

// Never is later than any reading.
const Never Instant = math.MaxInt64

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Sub returns the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// A Timer is its owner's place in a [Heap]. Its zero value is stopped.
type Timer[T any] struct {
	Owner T
	at    Instant
	order uint64
	place int // index in the heap plus one
}

// At returns when t fires, or Never.
func (t *Timer[T]) At() Instant {
	if t.place == 0 {
		return Never
	}
	return t.at
}

// A Heap is empty as its zero value. It is not safe for concurrent use.
type Heap[T any] struct {
	timers   byTime[T]
	inserted uint64
}

// Advance makes t fire at or before the given instant. It never postpones t:
// deadlines move with every packet, and an owner that is woken early and asks
// again costs far less than following each move.
func (h *Heap[T]) Advance(t *Timer[T], at Instant) {
	if at != Never && (t.place == 0 || at < t.at) {
		h.move(t, at)
	}
}

func (h *Heap[T]) move(t *Timer[T], at Instant) {
	h.inserted++
	t.at, t.order = at, h.inserted
	if t.place == 0 {
		heap.Push(&h.timers, t)
	} else {
		heap.Fix(&h.timers, t.place-1)
	}
}

// Stop takes t out of the heap, if it is in it.
func (h *Heap[T]) Stop(t *Timer[T]) {
	if t.place != 0 {
		heap.Remove(&h.timers, t.place-1)
	}
}

// Next returns the earliest deadline.
func (h *Heap[T]) Next() Instant {
	if len(h.timers) == 0 {
		return Never
	}
	return h.timers[0].at
}

// Pop stops the earliest timer and returns its owner. One must be running.
func (h *Heap[T]) Pop() T {
	t := h.timers[0]
	h.Stop(t)
	return t.Owner
}

type byTime[T any] []*Timer[T]

func (s byTime[T]) Len() int { return len(s) }

func (s byTime[T]) Less(i, j int) bool {
	return s[i].at < s[j].at || s[i].at == s[j].at && s[i].order < s[j].order
}

func (s byTime[T]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (s *byTime[T]) Push(v any) {
	t := v.(*Timer[T])
	*s = append(*s, t)
	t.place = len(*s)
}

func (s *byTime[T]) Pop() any {
	last := len(*s) - 1
	t := (*s)[last]
	(*s)[last], t.place = nil, 0
	*s = (*s)[:last]
	return t
}
