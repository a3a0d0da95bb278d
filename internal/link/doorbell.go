package link

import "sync/atomic"

// A Doorbell lets any goroutine tell a driver, without a lock, that work has been posted.
type Doorbell struct {
	// OnRing takes the work, with the gate held, and schedules its link.
	OnRing func()

	rung atomic.Bool
	next *Doorbell
}

// A doorbellList is those that have been rung and not answered. Its zero value is empty.
type doorbellList struct{ top atomic.Pointer[Doorbell] }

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

func (l *doorbellList) empty() bool { return l.top.Load() == nil }

// answer empties the list and calls each OnRing, in the order rung. A doorbell that is rung
// during its call is on the list again. It needs the gate.
func (l *doorbellList) answer() {
	var oldest *Doorbell
	for b := l.top.Swap(nil); b != nil; {
		b.next, oldest, b = oldest, b, b.next
	}
	for oldest != nil {
		b := oldest
		oldest, b.next = b.next, nil
		b.rung.Store(false)
		b.OnRing()
	}
}
