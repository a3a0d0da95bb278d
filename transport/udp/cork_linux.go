package udp

import (
	"time"

	"github.com/goroce/goroce/internal/link"
)

// A cork gathers a burst of posts into one send. A system call costs as much as
// thirty small packets that share one.
//
// A burst is posts that follow each other at once, without a poll. Its first
// always leaves at once, and so do the next few unless the last burst was long:
// a lone message, or a WRITE and the SEND that announces it, never wait.
type cork struct {
	burst, lastBurst int
	held             int // posts
	lastPost, since  link.Instant
}

const (
	burstGap    = 5 * time.Microsecond
	longBurst   = 4
	mostCorked  = maxSegments
	longestCork = 20 * time.Microsecond
)

// holds counts a post, and reports whether it should wait for the next.
func (c *cork) holds(now link.Instant) bool {
	if now.Sub(c.lastPost) > burstGap {
		c.endBurst()
	}
	c.lastPost = now
	if c.burst++; c.held == 0 {
		c.since = now
	}
	if c.burst == 1 || max(c.burst, c.lastBurst) < longBurst || c.held+1 == mostCorked || now.Sub(c.since) > longestCork {
		return false
	}
	c.held++
	return true
}

func (c *cork) endBurst() {
	if c.burst > 0 {
		c.lastBurst, c.burst = c.burst, 0
	}
}
