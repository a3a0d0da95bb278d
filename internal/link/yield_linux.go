package link

import (
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A yielder decides when a spin gives up the processor. If the peer shares it, a spin
// only keeps the answer away; if not, a yield delays the answer's reading, or hands
// a time slice to another process. So a spin yields now and then as a trial, and at every
// empty poll for as long as that lets someone else run briefly. Where a yield has cost a
// time slice, the spin sleeps on the socket for a while, as the scheduler favours those who sleep.
//
// It is safe for concurrent use, and races only blur its counts.
type yielder struct {
	empties      atomic.Int32 // polls since the last packet or yield
	credit       atomic.Int32 // yields that may still come back at once before they stop
	backOffUntil atomic.Int64 // an Instant
	backingOff   atomic.Bool
}

const (
	// trialAfter empty polls are several round trips.
	trialAfter = 64
	// While it backs off, a spin sleeps after fewer, for at most longestWait.
	waitAfter   = 8
	longestWait = 200 * time.Microsecond
	// A yield that takes less than shortYield has let nobody run. One that takes
	// more than longYield has gone to a process that does not yield back, and is
	// followed by none for so long that such mistakes cost 2%. With only one
	// processor to run on, there is nothing better to do than to go on yielding.
	shortYield     = 2 * time.Microsecond
	longYield      = 1500 * time.Microsecond
	backOffFactor  = 50
	longestBackOff = 250 * time.Millisecond
)

// after follows a poll. No lock is held.
func (y *yielder) after(work bool, r *reader) {
	if work {
		if y.empties.Load() != 0 {
			y.empties.Store(0)
		}
	} else if n := y.empties.Add(1); y.credit.Load() > 0 || n >= trialAfter || n >= waitAfter && y.backingOff.Load() {
		y.yield(r)
	}
}

func (y *yielder) yield(r *reader) {
	y.empties.Store(0)
	start := r.Now()
	backingOff := int64(start) < y.backOffUntil.Load()
	y.backingOff.Store(backingOff)
	if backingOff {
		r.socket.Wait(longestWait)
		return
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	const mostCredit = 4
	switch took := r.Now().Sub(start); {
	case took < shortYield:
		y.credit.Store(max(y.credit.Load()-1, 0))
	case took < longYield || confined():
		y.credit.Store(mostCredit)
	default:
		y.credit.Store(0)
		y.backOffUntil.Store(int64(start.Add(min(backOffFactor*took, longestBackOff))))
	}
}

// confined reports whether this thread may run on only one processor.
func confined() bool {
	var allowed unix.CPUSet
	return unix.SchedGetaffinity(0, &allowed) == nil && allowed.Count() == 1
}
