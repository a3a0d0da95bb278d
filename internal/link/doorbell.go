package link

import (
	"slices"
	"sync/atomic"
)

// A Doorbell lets any goroutine tell a driver, without a lock, that work has been posted.
type Doorbell struct {
	// Tail is the producer's index of the queue.
	Tail *atomic.Uint32
	// OnRing takes the work before tail, with the gate held, and schedules its link. The tail was read before
	// the clock was, so a turn that runs late sends nothing sooner than it was posted.
	OnRing func(tail uint32)

	rung atomic.Bool
	next *Doorbell
}

// A doorbellList is those that have been rung and not answered. Its zero value is empty.
// Only ring and waiting may be called without the gate.
type doorbellList struct {
	top   atomic.Pointer[Doorbell]
	taken []ringing
}

type ringing struct {
	*Doorbell
	tail uint32
}

// ring puts b on the list unless it is there already.
func (l *doorbellList) ring(b *Doorbell) {
	if b.rung.Swap(true) {
		return
	}
	for {
		b.next = l.top.Load()
		if l.top.CompareAndSwap(b.next, b) {
			return
		}
	}
}

// waiting reports whether one has been rung since take.
func (l *doorbellList) waiting() bool { return l.top.Load() != nil }

// take reads the tails of those that have been rung. They may then be rung again.
func (l *doorbellList) take() {
	if !l.waiting() {
		return
	}
	first := len(l.taken)
	for b := l.top.Swap(nil); b != nil; {
		next := b.next
		b.next = nil
		b.rung.Store(false)
		l.taken = append(l.taken, ringing{b, b.Tail.Load()})
		b = next
	}
	slices.Reverse(l.taken[first:])
}

// add is ring and take for the holder of the gate, without their four atomic instructions.
func (l *doorbellList) add(b *Doorbell) {
	if n := len(l.taken); n > 0 && l.taken[n-1].Doorbell == b {
		l.taken = l.taken[:n-1]
	}
	l.taken = append(l.taken, ringing{b, b.Tail.Load()})
}

// answer calls OnRing of those that have been taken, in the order rung.
func (l *doorbellList) answer() {
	for i, r := range l.taken {
		l.taken[i].Doorbell = nil
		r.OnRing(r.tail)
	}
	l.taken = l.taken[:0]
}
