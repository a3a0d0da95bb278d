package udp

import (
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A core decides when a spin gives up the processor. If the peer shares it, a spin
// only keeps the answer away for the rest of a time slice; if not, a yield delays
// the answer's reading. So a spin yields now and then, and at every empty poll
// while that lets someone else run briefly.
//
// It is safe for concurrent use, and races only blur its counts.
type core struct {
	empties atomic.Int32 // polls since the last packet or yield
	credit  atomic.Int32 // yields that may still come back at once before they stop
	shy     atomic.Int32 // doublings of the polls between trials
}

const (
	// trialAfter empty polls are several round trips.
	trialAfter = 64
	// A yield that takes less than this has let nobody run. One that takes more
	// than longYield has gone to a process that does not yield back.
	shortYield = 2 * time.Microsecond
	longYield  = time.Millisecond
)

// after follows a poll. No lock is held.
func (c *core) after(work bool) {
	if !work {
		c.idle()
	} else if c.empties.Load() != 0 {
		c.empties.Store(0)
	}
}

func (c *core) idle() {
	credit, shy := c.credit.Load(), c.shy.Load()
	if credit == 0 && c.empties.Add(1) < trialAfter<<shy {
		return
	}
	c.empties.Store(0)
	start := time.Now()
	_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	const mostCredit, mostShy = 4, 6
	switch took := time.Since(start); {
	case took < shortYield:
		credit = max(credit-1, 0)
	case took < longYield:
		credit, shy = mostCredit, max(shy-1, 0)
	default:
		credit, shy = 0, min(shy+1, mostShy)
	}
	c.credit.Store(credit)
	c.shy.Store(shy)
}
