package qp

import (
	"cmp"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// The probes of liveness.go serve all the connections to a peer. A connection sends keepalives of
// its own when those go unanswered, or when it has been idle for so long that the peer may have
// forgotten it. InfiniBand has no keepalive, so it sends a duplicate of something that every
// implementation answers: on RC a request packet, and on UC the REP.

const (
	defaultKeepAlive = 15 * time.Second
	longestUnchecked = 10 * time.Minute
	// Keepalives are outside the window. They leave this far apart, or connections that fall
	// silent together would overflow a socket.
	keepAliveGap = 40 * time.Microsecond
)

// progress changes whenever a QP hears from its peer.
type progress struct {
	acked        uint64
	expect       wire.PSN
	otherAnswers uint8
}

func (q *QP) progress() progress { return progress{q.comp.acked, q.resp.expect, q.comp.otherAnswers} }

// A keepAlive finds out whether the peer of an idle connection has fallen silent.
type keepAlive struct {
	q               *QP
	period, timeout time.Duration // a period of zero relies on the peer's probes
	canSend         bool          // a UC client cannot, and only waits for a probe to be answered
	timer           Timer

	progress progress // as it was at heardAt
	heardAt  link.Instant
	sent     int          // keepalives since then
	deadAt   link.Instant // set by the first of them
	hasTurn  bool         // the timer is set for the next to leave
}

// Established says that the QP's connection has just heard from the peer's: the handshake has ended,
// or a repeated REP has been answered. It lets the QP send, and has its peer watched. period and timeout
// are as in cm.Params, and passive is whether this side has sent the REP.
func (l Locked) Established(period, timeout time.Duration, passive bool) {
	q := l.q
	q.req.held = false
	q.req.schedule()
	if period < 0 {
		return
	}
	if period == 0 || q.dev.link.OnHost(q.peer.path.Dst) {
		q.watchPeer()
	}
	if q.liveness.keepAlive == nil {
		k := &keepAlive{q: q, period: period, timeout: timeout, canSend: q.typ == RC || passive}
		k.timer.Owner, q.liveness.keepAlive = k.onTimer, k
	}
	q.liveness.keepAlive.restart(q.dev.link.Now())
}

func (k *keepAlive) setTimer(at link.Instant) { k.q.dev.qp1.SetTimer(&k.timer, at) }

// restart follows a sign of life.
func (k *keepAlive) restart(now link.Instant) {
	k.progress, k.heardAt, k.sent, k.hasTurn = k.q.progress(), now, 0, false
	k.setTimer(now.Add(cmp.Or(k.period, defaultKeepAlive)))
}

func (k *keepAlive) onTimer(now link.Instant) {
	q, d := k.q, k.q.dev
	doubtAt := max(q.peer.answeredAt, k.heardAt).Add(defaultKeepAlive)
	needsOwnAnswer := k.canSend && (k.period > 0 || k.sent > 0 || now.Sub(k.heardAt) >= longestUnchecked)
	switch {
	case q.comp.outstanding(), q.progress() != k.progress: // a request has a timeout of its own
		k.restart(now)
	case !k.canSend && !q.peer.everAnswered: // its silence proves nothing
		k.restart(now)
	case !needsOwnAnswer && now < doubtAt:
		k.sent, k.hasTurn = 0, false
		k.setTimer(doubtAt)
	case k.sent > 0 && now >= k.deadAt:
		cause := errs.TimedOut.Errorf("timed out: %v has not answered keepalive probes for %v", q.peer.path.Dst, k.timeout)
		q.conn.PeerSilent(q.Locked().WithSendError(cause))
	case !k.hasTurn:
		turn := max(now, d.qp1.nextKeepAlive)
		k.hasTurn, d.qp1.nextKeepAlive = true, turn.Add(keepAliveGap)
		k.setTimer(turn)
	default:
		k.send(now)
	}
}

func (k *keepAlive) send(now link.Instant) {
	q := k.q
	if k.sent == 0 {
		k.deadAt, q.comp.sendErrors = now.Add(k.timeout), q.peer.sendErrors.mark
	}
	k.sent++
	k.hasTurn = false
	k.setTimer(min(now.Add(mad.RetryDelay(k.sent, k.timeout)), k.deadAt))
	if q.typ == RC {
		q.dev.probing.Push(q)
	} else if k.canSend {
		q.conn.RepeatREP()
	}
}

// sendKeepAlive sends an empty WRITE that the peer takes for a duplicate. Every responder
// acknowledges one of those, and none executes it.
func (q *QP) sendKeepAlive(out *link.Batch) {
	if c := &q.comp; q.conn != nil && q.State() >= RTS && !c.outstanding() {
		c.keepAliveSent = true
		q.packet(out, wire.WriteOnly, q.req.psn(c.acked).Add(-1)).AckReq = true
	}
}
