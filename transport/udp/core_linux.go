package udp

import (
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
)

// A core decides when a spin gives up the processor. If the peer shares it, a spin
// only keeps the answer away; if not, a yield delays the answer's reading, or hands
// a time slice to a stranger. So a spin yields now and then as a trial, and at every
// empty poll for as long as that lets someone else run briefly.
//
// It is safe for concurrent use, and races only blur its counts.
type core struct {
	empties  atomic.Int32 // polls since the last packet or yield
	credit   atomic.Int32 // yields that may still come back at once before they stop
	shyUntil atomic.Int64 // a link.Instant
}

const (
	// trialAfter empty polls are several round trips.
	trialAfter = 64
	// A yield that takes less than shortYield has let nobody run. One that takes
	// more than longYield has gone to a process that does not yield back, and is
	// followed by none for so long that such mistakes cost 2%. With only one
	// processor to run on, there is nothing better to do than to go on yielding.
	shortYield = 2 * time.Microsecond
	longYield  = 1500 * time.Microsecond
	shyness    = 50
	longestShy = 250 * time.Millisecond
)

// after follows a poll. No lock is held.
func (c *core) after(work bool, clock *link.Clock) {
	if work {
		if c.empties.Load() != 0 {
			c.empties.Store(0)
		}
	} else if c.credit.Load() > 0 || c.empties.Add(1) >= trialAfter {
		c.yield(clock)
	}
}

func (c *core) yield(clock *link.Clock) {
	c.empties.Store(0)
	start := clock.Now()
	if int64(start) < c.shyUntil.Load() {
		return
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	const mostCredit = 4
	switch took := clock.Now().Sub(start); {
	case took < shortYield:
		c.credit.Store(max(c.credit.Load()-1, 0))
	case took < longYield || confined():
		c.credit.Store(mostCredit)
	default:
		c.credit.Store(0)
		c.shyUntil.Store(int64(start.Add(min(shyness*took, longestShy))))
	}
}

// confined reports whether this thread may run on only one processor.
func confined() bool {
	var allowed unix.CPUSet
	return unix.SchedGetaffinity(0, &allowed) == nil && allowed.Count() == 1
}
