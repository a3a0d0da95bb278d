package qp

import (
	"time"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

const (
	longestProbeDelay = time.Second
	// A QP that probes for loss lengthens its RNR delay up to here, so that one that waits
	// for minutes costs next to nothing.
	longestRNRBackOff = 16 * time.Millisecond
	// shortestShareHold is the least time for which a silent QP keeps its
	// share of the window.
	shortestShareHold = 10 * time.Millisecond
)

// recovery is how a completer finds and repairs loss.
//
// A QP from Modify follows its attributes: it resends on a NAK or a timeout, and each
// spends a retry. One from Connect has a long timeout, which alone spends retries, and
// probes for loss on the scale of the round trip.
type recovery struct {
	silenceLimit        time.Duration // zero for a QP from Modify
	retries, rnrRetries uint8         // what is left

	wentBack   bool  // since the last progress; further NAKs are out of date
	oneAtATime bool  // one packet at a time until there is progress
	asked      bool  // the last packet sent has asked for an ACK
	rnrWait    bool  // nothing is sent until resumeAt
	notReady   bool  // the last that was heard is an RNR NAK, and not long ago
	probes     uint8 // the probe delay is doubled this many times
	rnrs       uint8 // RNR NAKs since the last progress

	sendErrors sendErrorMark

	// Deadlines run from transmission, not from posting.
	timeoutAt link.Instant
	resumeAt  link.Instant // the next probe, or the end of an RNR delay
	releaseAt link.Instant // when silence costs the QP its share of the window
	// timerSoon says that the QP's timer is still set for an earlier start of these, and timersDeferred that
	// it is to start them again.
	timerSoon, timersDeferred bool

	// One round trip is timed at a time, and never that of a packet sent twice.
	timedEnd uint64 // the packets before this were sent at timedAt; 0 for none
	timedAt  link.Instant
	resent   uint64 // the end of the last packet sent again
}

func (r *recovery) probesForLoss() bool    { return r.silenceLimit > 0 }
func (r *recovery) deadline() link.Instant { return min(r.timeoutAt, r.resumeAt, r.releaseAt) }

func (r *recovery) stopTimers() {
	r.timeoutAt, r.resumeAt, r.releaseAt, r.timersDeferred = link.Never, link.Never, link.Never, false
}

func (c *completer) refillRetries() { c.retries, c.rnrRetries = c.q.attr.RetryCount, c.q.attr.RNRRetry }

// ackTimeout returns the silence that spends a retry.
func (c *completer) ackTimeout() time.Duration {
	slack := c.q.dev.link.AckDelay
	if c.probesForLoss() {
		return max(slack, (c.silenceLimit-1)/time.Duration(c.q.attr.RetryCount+1)+1)
	}
	return AckTimeout(c.q.attr.Timeout) + slack
}

// randomize spreads the retries of QPs that lost packets together.
func (c *completer) randomize(d time.Duration) time.Duration {
	return d + time.Duration(c.q.dev.rand.Int64N(int64(d/4)+1))
}

// onTransmit follows each turn of the requester's, whose last packet may have asked for an ACK.
func (c *completer) onTransmit(asked bool) {
	c.asked = asked
	if next := c.q.req.next; asked && c.timedEnd == 0 && next > c.resent && !c.sparesClock() {
		c.timedEnd, c.timedAt = next, c.q.dev.now()
	}
	if c.releaseAt == link.Never && !c.timersDeferred { // else they all run
		if !c.wentBack && !c.oneAtATime { // a new wait begins
			c.sendErrors = c.q.peer.sendErrors.mark
		}
		c.startTimers()
	}
}

// sparesClock reports whether to do without the time. Where the driver has not read the clock, most
// requests are acknowledged in less time than a few readings take. A QP from Modify keeps its timeout exactly.
func (c *completer) sparesClock() bool {
	return c.timerSoon && c.q.dev.time == link.Unread && c.probesForLoss()
}

// startTimers starts those that are not running. It may leave that to the QP's timer, and so make
// them late by the shortest of them.
func (c *completer) startTimers() {
	c.timersDeferred = c.sparesClock()
	if !c.timersDeferred {
		c.startTimersAt(c.q.dev.now())
	}
}

func (c *completer) startTimersAt(now link.Instant) {
	c.timerSoon = true
	delay := c.q.window.probeDelay(now, c.asked)
	if c.timeoutAt == link.Never && c.q.attr.Timeout != 0 {
		c.timeoutAt = now.Add(c.ackTimeout())
	}
	if c.releaseAt == link.Never {
		c.releaseAt = now.Add(max(shortestShareHold, 2*delay))
	}
	if c.resumeAt == link.Never && c.probesForLoss() {
		if w := c.q.window; c.probes > 0 && w.heard && w.rtt == 0 { // every answer has come after a probe
			delay <<= c.probes
		} else if c.probes > 0 {
			delay = c.randomize(min(delay<<c.probes, max(delay, longestProbeDelay)))
		}
		c.resumeAt = now.Add(delay)
	}
	c.q.armTimer()
}

// onProgress follows every acknowledgement of something new, which frees so much of the window.
func (c *completer) onProgress(cost int) {
	q, r := c.q, &c.q.req
	r.share.release(cost)
	q.window.grow(cost)
	if r.next <= c.acked { // an answer from before going back may have overtaken next
		r.next, r.cur = c.acked, q.sq.head
	}
	if c.timedEnd != 0 && c.acked >= c.timedEnd {
		q.window.measure(q.dev.now().Sub(c.timedAt))
		c.timedEnd, c.probes = 0, 0
	}
	c.refillRetries()
	c.wentBack, c.oneAtATime, c.rnrWait, c.notReady, q.req.badEntry = false, false, false, false, false
	c.rnrs, c.sendErrors = 0, q.peer.sendErrors.mark
	c.stopTimers()
	if r.next != c.acked {
		c.startTimers()
	}
}

// goBack has the requester send again from the oldest packet not acknowledged.
func (c *completer) goBack(reason string) {
	if q := c.q; q.observer != nil {
		q.observer.Retrying(reason, q.sq.front().ID, q.req.psn(c.acked), int(c.retries))
	}
	c.q.req.rewind(c.acked)
	c.timersDeferred = false
	c.wentBack, c.timedEnd, c.resumeAt, c.releaseAt = true, 0, link.Never, link.Never
	if !c.probesForLoss() {
		c.timeoutAt = link.Never
	}
}

// onLoss follows a sequence NAK, explicit or implied.
func (c *completer) onLoss(now link.Instant) {
	if c.wentBack || !c.probesForLoss() && !c.spendRetry("kept missing packets") {
		return
	}
	c.probes = 0 // the path loses packets, and so is not merely slow
	c.q.window.lossyUntil = now.Add(lossyFor)
	c.q.window.shrink(now, floorAfterNAK)
	c.goBack("gap")
}

// spendRetry fails the QP if it has none left, and reports whether it had.
func (c *completer) spendRetry(why string) bool {
	q := c.q
	if c.retries == 0 {
		q.count(stats.RetriesExceeded)
		c.failRemotely(cq.RetryExceeded, "%s: PSN %v is unacknowledged after %d retries with a timeout of %v",
			why, q.req.psn(c.acked), q.attr.RetryCount, c.ackTimeout())
		return false
	}
	c.retries--
	q.count(stats.Retries)
	return true
}

func (c *completer) onRNR(now link.Instant, s wire.Syndrome) {
	q, delay := c.q, s.Delay()
	switch {
	case c.rnrWait:
		return
	case q.attr.RNRRetry == MostRetries: // without limit
	case c.rnrRetries == 0:
		q.count(stats.RNRRetriesExceeded)
		c.failRemotely(cq.RNRRetryExceeded, "had no receive posted in %d tries, %v apart", q.attr.RNRRetry+1, delay)
		return
	default:
		c.rnrRetries--
	}
	if c.probesForLoss() {
		c.rnrs = min(c.rnrs+1, 32)
		c.retries, c.probes = q.attr.RetryCount, 0 // the peer is alive
		delay = c.randomize(max(delay, min(delay<<(c.rnrs/4), longestRNRBackOff)))
	}
	c.goBack("rnr")
	c.oneAtATime, c.rnrWait, c.notReady = true, true, true
	c.timeoutAt, c.resumeAt = link.Never, now.Add(delay)
	q.armTimer()
}

func (c *completer) onTimer(now link.Instant) {
	q := c.q
	c.timerSoon = false
	switch {
	case c.timersDeferred:
		c.startTimers()
	case c.rnrWait && now >= c.resumeAt:
		c.rnrWait, c.resumeAt = false, link.Never
	case now >= c.timeoutAt:
		if !c.spendRetry("does not answer") {
			return
		}
		c.timeoutAt = now.Add(c.ackTimeout()) // however long the resend waits for its turn
		c.onSilence(now, "timeout")
	case now >= c.resumeAt:
		q.count(stats.LossProbes)
		c.probes = min(c.probes+1, 10)
		c.onSilence(now, "probe")
	case now >= c.releaseAt:
		// The QP must wait for its timeout, but others need not wait with it.
		c.oneAtATime, c.notReady, c.releaseAt = true, false, link.Never
		q.req.share.releaseAll()
	}
	q.armTimer()
	q.req.schedule()
}

func (c *completer) onSilence(now link.Instant, reason string) {
	if c.wentBack {
		c.q.suspectPeer(now)
	} else if c.q.window.rtt > 0 { // before that, the path may just be long
		c.q.window.shrink(now, floorAfterSilence)
	}
	c.goBack(reason)
	c.oneAtATime, c.notReady = true, false
}
