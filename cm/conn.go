package cm

import (
	"context"
	"fmt"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/qp1"
	"github.com/goroce/goroce/internal/stats"
)

// A Conn is a connection between two QPs. It is safe for concurrent use.
//
// It ends when either side disconnects, when a request or a probe (see
// [Params.KeepAlive]) goes unanswered, and when its QP fails or is reset or closed.
// Whichever it is, the peer is told, the QP is flushed with the cause, and the Conn
// needs no further call; a program that watches its QP need not even keep the Conn.
// The QP stays the program's, to close or to reset and use again.
type Conn struct{ id *id }

// Context returns a context that ends with the connection. Its context.Cause
// matches [ErrDisconnected] if the peer disconnected, and verbs.ErrClosed if this
// side did. Otherwise it says what went wrong.
func (c *Conn) Context() context.Context {
	if !c.made() {
		return ended(errNoConn)
	}
	return c.id.ctx
}

// String returns the two addresses.
func (c *Conn) String() string {
	if !c.made() {
		return "no connection"
	}
	return fmt.Sprintf("connection from %v to %v", c.id.local, c.id.peer)
}

// LocalAddr returns this side's address.
func (c *Conn) LocalAddr() Addr {
	if !c.made() {
		return Addr{}
	}
	return c.id.local
}

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() Addr {
	if !c.made() {
		return Addr{}
	}
	return c.id.peer
}

// PeerParams returns what the peer asked for, with its private data. The QP's Query
// shows what was agreed.
func (c *Conn) PeerParams() Params {
	if !c.made() {
		return Params{}
	}
	return paramsOf(&c.id.heard)
}

// Established waits until the client has confirmed a connection from
// [Request.Accept], or ctx ends. If the connection ends unconfirmed, it returns
// the cause. There is no need to call it before posting.
func (c *Conn) Established(ctx context.Context) error {
	if !c.made() {
		return failed(errNoConn, "establish connection")
	}
	err := errNilContext
	if ctx != nil {
		err = wait(ctx, c.id.a.port, c.id.settled)
	}
	if err == nil && !c.id.confirmed {
		err = c.id.cause
	}
	return failed(err, "establish connection with %v", c.id.peer)
}

// Close disconnects without waiting: the device goes on telling the peer for as
// long as it is open. Requests that have not completed are flushed on both sides,
// so first wait for those that matter. A second call does nothing.
func (c *Conn) Close() error {
	if !c.made() {
		return failed(errNoConn, "close")
	}
	// If the device has stopped, that has ended the connection.
	_ = do(c.id.a.port, func(_ link.Instant, a *agent) error {
		if c.id.cause == nil {
			c.id.stop(errClosedHere)
			a.port.Flush() // the last ACK goes before the DREQ
		}
		c.id.disconnect(errClosedHere)
		return nil
	})
	return nil
}

var errClosedHere = errs.Closed.Errorf("this side has disconnected")

// Disconnect is [Conn.Close] that then waits until the peer knows, or ctx ends.
// It returns [ErrTimeout] if the peer never answers, and verbs.ErrClosed if the
// device closes first; the connection is over all the same. If it had ended
// already, [Conn.Context] says how.
func (c *Conn) Disconnect(ctx context.Context) error {
	if !c.made() {
		return failed(errNoConn, "disconnect")
	}
	err := errNilContext
	if ctx != nil {
		_ = c.Close() // never fails
		err = wait(ctx, c.id.a.port, c.id.over)
	}
	if err == nil {
		err = c.id.byeErr
	}
	return failed(err, "disconnect from %v", c.id.peer)
}

// disconnect starts an orderly end. Before the RTU that is left to establish:
// the client may think itself connected, or not know our ID yet.
func (c *id) disconnect(cause error) {
	c.stop(cause)
	switch c.state {
	case established:
		c.sendDREQ()
	case timewait:
		c.trace("icm_dreq_skipped")
	}
}

// lastWord lets the NAK with which a QP has failed arrive before the DREQ, so
// that the peer's request fails with its real status and is not merely flushed.
const lastWord = 5 * time.Millisecond

// Lose implements qp1.Owner.
func (c *id) Lose(now link.Instant, cause error) {
	c.qp = nil
	if c.state.awaitsREP() {
		c.abandon(cause)
		return
	}
	if c.stop(cause); c.state == established {
		c.a.leaving[c.offer.qp] = c
		c.withdraw()
		c.setTimer(now.Add(lastWord))
	}
}

// claim makes c the owner of q. If q's last connection has yet to say goodbye, it
// does so first, or the peer would take it for stale.
func (c *id) claim(q qp1.QP) error {
	if err := q.Claim(c); err != nil {
		return fmt.Errorf("QP %#x: %w", q.Num(), err)
	}
	if last := c.a.leaving[q]; last != nil {
		last.sendDREQ()
	}
	return nil
}

func (c *id) hasLeft() {
	if c.offer != nil && c.a.leaving[c.offer.qp] == c {
		delete(c.a.leaving, c.offer.qp)
	}
}

func (c *id) dreq() *mad.Message {
	m := c.message(mad.DREQ)
	m.QPN = c.remoteQPN
	return m
}

func (c *id) sendDREQ() {
	c.trace("icm_send_dreq")
	c.hasLeft()
	c.state = dreqSent
	c.ask(c.dreq())
}

// sendDREQOnce is for an end that will not wait for the answer.
func (c *id) sendDREQOnce() {
	c.trace("icm_send_dreq")
	c.a.note(c.peer.Device, c.dreq())
}

func (c *id) onDREQ(now link.Instant, m *mad.Message) bool {
	drep := c.message(mad.DREP)
	drep.TID = m.TID
	switch s := c.state; {
	case c.localQPN == 0 || m.QPN != c.localQPN || !c.remoteKnown:
		c.trace("icm_dreq_unknown_err")
		return false
	case s == timewait:
		c.a.noteAgain(c.peer.Device, drep)
		return true
	case s.awaitsRTU() && c.cause == nil: // the client was connected, though its RTU is lost
		c.confirmed = true
		close(c.settled)
	}
	c.answered() // a DREQ of ours that this has crossed needs no other answer
	c.linger(now, errs.Disconnected.Errorf("%v has disconnected", c.peer))
	c.trace("icm_send_drep")
	c.a.note(c.peer.Device, drep)
	return true
}

func (c *id) onDREP(now link.Instant) bool {
	switch c.state {
	case dreqSent:
		c.answered()
		c.linger(now, c.cause)
	case timewait:
		c.a.counters.Inc(stats.CMDuplicates)
	default:
		return false
	}
	return true
}
