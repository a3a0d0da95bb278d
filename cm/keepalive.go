package cm

import (
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/qp1"
	"github.com/goroce/goroce/verbs"
)

// The CM has no keepalive, so a probe is a duplicate of something that every
// implementation answers: on RC a request packet, and on UC the REP.

// liveness is what an established connection knows of its peer.
type liveness struct {
	pulse   qp1.Pulse
	probes  int // on RC, since the pulse last changed
	deadAt  link.Instant
	hasTurn bool // the timer is set for its turn to probe
}

// probeGap spreads the probes of connections that fall silent together. They are
// outside the window, and a default socket takes 256.
const probeGap = 40 * time.Microsecond

// rest follows a sign of life.
func (c *id) rest(now link.Instant) {
	if period := c.offer.KeepAlive; period > 0 {
		c.pulse, _ = c.qp.Pulse()
		c.probes, c.hasTurn = 0, false
		c.setTimer(now.Add(min(period, link.Never.Sub(now))))
	}
}

func (c *id) keepAlive(now link.Instant) {
	switch pulse, busy := c.qp.Pulse(); {
	case busy || pulse != c.pulse:
		c.rest(now)
	case c.offer.cfg.Type == verbs.UC:
		c.repeat(mad.REP)
	case c.probes > 0 && now >= c.deadAt:
		c.presumeDead(now, c.qp.WithRefusal)
	case !c.hasTurn && c.a.probeAt > now:
		c.setTimer(c.a.probeAt)
		c.hasTurn, c.a.probeAt = true, c.a.probeAt.Add(probeGap)
	default:
		c.hasTurn, c.a.probeAt = false, max(c.a.probeAt, now.Add(probeGap))
		if c.probes++; c.probes == 1 {
			c.deadAt = now.Add(c.offer.Timeout)
		}
		c.qp.Probe()
		c.setTimer(min(now.Add(c.retryDelay(c.probes)), c.deadAt))
	}
}

// presumeDead says goodbye once, in case only the way back is broken.
func (c *id) presumeDead(now link.Instant, explain func(error) error) {
	c.sendDREQOnce()
	c.linger(now, explain(errs.TimedOut.Errorf("timed out: %v has not answered keepalive probes for %v", c.peer, c.offer.Timeout)))
}
