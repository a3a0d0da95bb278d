package link

import "time"

// A cork gathers a burst of posts into one send. A system call costs as much as
// thirty small packets that share one.
//
// A burst is posts that follow each other at once, with no poll of the socket
// between. Its first always leaves at once, and so do the next two unless a long
// burst has just ended. What is held leaves with a later post or poll, or within a tick.
type cork struct {
	burst, lastBurst int
	held             int // posts
	lastPost, since  Instant
}

const (
	burstGap    = 5 * time.Microsecond
	longBurst   = 4
	mostCorked  = 64 // the segments of one send
	longestCork = 20 * time.Microsecond
	// streamGap is the pause after which the last burst says nothing of the next.
	streamGap = 200 * time.Microsecond
)

// holds counts a post, and reports whether it should wait for the next.
func (c *cork) holds(now Instant) bool {
	if gap := now.Sub(c.lastPost); gap > streamGap {
		c.burst, c.lastBurst = 0, 0
	} else if gap > burstGap {
		c.endBurst()
	}
	c.lastPost = now
	c.burst++
	if c.held == 0 {
		c.since = now
	}
	if c.burst == 1 || max(c.burst, c.lastBurst) < longBurst || c.held+1 == mostCorked || now.Sub(c.since) > longestCork {
		return false
	}
	c.held++
	return true
}

// alone counts a post and reports true, without the time, if it is the first since a poll and the last had no burst.
func (c *cork) alone() bool {
	if c.burst > 0 || c.lastBurst > 1 {
		return false
	}
	c.burst = 1
	return true
}

func (c *cork) endBurst() {
	if c.burst > 0 {
		c.lastBurst, c.burst = c.burst, 0
	}
}
