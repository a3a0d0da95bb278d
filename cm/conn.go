package cm

import (
	"context"
	"fmt"

	"github.com/goroce/goroce/internal/errs"
)

// A Conn is a connection between two QPs. It is safe for concurrent use.
//
// It ends when either side disconnects, when a request or a probe (see
// [Params.KeepAlive]) goes unanswered, and when its QP fails or is reset or closed.
// Whichever it is, the peer is told, the QP is flushed with the cause, and the Conn
// needs no further call; a program that watches its QP need not even keep the Conn.
// The QP stays the program's, to close or to reset and use again.
type Conn struct{ c *connection }

// Context returns a context that ends with the connection. Its context.Cause
// matches [ErrDisconnected] if the peer disconnected, and verbs.ErrClosed if this
// side did. Otherwise it says what went wrong.
func (c *Conn) Context() context.Context { return c.connection().ctx }

// String returns the two addresses.
func (c *Conn) String() string {
	if c.connection() == noConn {
		return "no connection"
	}
	return fmt.Sprintf("connection from %v to %v", c.LocalAddr(), c.RemoteAddr())
}

// LocalAddr returns this side's address.
func (c *Conn) LocalAddr() Addr { return Addr(c.connection().id.Local) }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() Addr { return Addr(c.connection().id.Peer) }

// PeerParams returns what the peer asked for, with its private data. The QP's Query
// shows what was agreed.
func (c *Conn) PeerParams() Params { return paramsOf(&c.connection().id.Heard) }

// Established waits until the client has confirmed a connection from
// [Request.Accept], or ctx ends. If the connection ends unconfirmed, it returns
// the cause. There is no need to call it before posting.
func (c *Conn) Established(ctx context.Context) error {
	if c.connection() == noConn {
		return failed(errNoConn, "establish connection")
	}
	err := c.c.wait(ctx, c.c.settled)
	if err == nil && !c.c.confirmed {
		err = c.c.cause
	}
	return failed(err, "establish connection with %v", c.RemoteAddr())
}

// Close disconnects without waiting: the device goes on telling the peer for as
// long as it is open. Requests that have not completed are flushed on both sides,
// so first wait for those that matter. A second call does nothing.
func (c *Conn) Close() error {
	if c.connection() == noConn {
		return failed(errNoConn, "close")
	}
	// If the device has stopped, that has ended the connection.
	_ = c.c.do(func() error {
		if c.c.cause == nil {
			c.c.stop(errClosedHere)
			c.c.dev.ConnectionManager().Flush() // the last ACK goes before the DREQ
		}
		c.c.id.Disconnect()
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
	if c.connection() == noConn {
		return failed(errNoConn, "disconnect")
	}
	if ctx != nil {
		_ = c.Close() // never fails
	}
	err := c.c.wait(ctx, c.c.over)
	if err == nil {
		err = c.c.unanswered
	}
	return failed(err, "disconnect from %v", c.RemoteAddr())
}
