// Package bell is a doorbell: many goroutines say without a lock which objects
// have work, and one collects them.
package bell

import "sync/atomic"

// A Button is its owner's link in a [Board].
type Button[T any] struct {
	Owner T
	rung  atomic.Bool
	next  *Button[T]
}

// A Board is silent as its zero value.
type Board[T any] struct{ top atomic.Pointer[Button[T]] }

// Ring puts b on the board unless it is there already.
func (d *Board[T]) Ring(b *Button[T]) {
	if b.rung.Swap(true) {
		return
	}
	for {
		b.next = d.top.Load()
		if d.top.CompareAndSwap(b.next, b) {
			return
		}
	}
}

// Ringing reports whether any button is on the board.
func (d *Board[T]) Ringing() bool { return d.top.Load() != nil }

// Answer clears the board and calls visit with each owner, in the order rung.
// A button rung during its visit is on the board again. Calls must not overlap.
func (d *Board[T]) Answer(visit func(T)) {
	if !d.Ringing() {
		return
	}
	var oldest *Button[T]
	for b := d.top.Swap(nil); b != nil; {
		b.next, oldest, b = oldest, b, b.next
	}
	for oldest != nil {
		b := oldest
		oldest, b.next = b.next, nil
		b.rung.Store(false)
		visit(b.Owner)
	}
}
