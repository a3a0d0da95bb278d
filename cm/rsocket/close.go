package rsocket

import (
	"net"
	"time"

	"github.com/goroce/goroce/verbs"
)

// closing is how far the orderly end of a connection has got.
type closing struct {
	closed, writeClosed bool    // by the program
	peerClosed          bool    // the peer reads no more
	said                message // the last of msgShutdown and msgDisconnect to be posted
	linger              *time.Timer
}

// closeWait allows for several losses in a row, and yet lets a server close
// connections to peers that are gone.
const closeWait = 250 * time.Millisecond

// CloseWrite ends the stream to the peer, which reads io.EOF after the last byte.
// Reading goes on. CloseWrite does not wait.
func (c *Conn) CloseWrite() error {
	if !c.made() {
		return unmade("close", notDialed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return c.opError("close", net.ErrClosed)
	case c.writeClosed:
		return nil
	}
	c.writeClosed = true
	c.advanceClose()
	c.wake()
	if c.err != nil && !c.peerClosed {
		c.writeClosed = false // so that later calls give this error too
		return c.opError("close", c.err)
	}
	return nil
}

// Close fails the calls under way and drops what has not been read. The peer gets
// all that was written, and then io.EOF.
//
// Close waits until the peer's device has acknowledged that, usually for a round
// trip and never for more than a quarter of a second. Delivery then goes on for
// [Config.Timeout], if the device stays open; after that the connection is reset.
// As with TCP, a nil error does not prove delivery. To be sure before exiting, call
// [Conn.CloseWrite] and read until the peer closes. A second call fails with
// net.ErrClosed.
func (c *Conn) Close() error {
	if !c.made() {
		return unmade("close", notDialed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	c.closed = true
	c.readDeadline.set(c, time.Time{})
	c.advanceClose()
	c.wake()
	if c.err == nil {
		c.linger = time.AfterFunc(c.timeout, c.abort)
		// No Write looks at its deadline any more.
		for c.writeDeadline.set(c, time.Now().Add(closeWait)); c.err == nil && !c.writeDeadline.passed; {
			c.await()
		}
	}
	c.writeDeadline.set(c, time.Time{})
	c.dropUnread()
	return nil
}

// advanceClose posts the end of the stream, and ends a closed connection that has
// nothing left to deliver.
func (c *Conn) advanceClose() {
	switch {
	case c.err != nil:
	case c.closed && (c.peerClosed || c.said == msgDisconnect && c.tx.slots == 0):
		c.end(net.ErrClosed)
	case c.peerClosed, c.said == msgDisconnect, c.tx.slots == sendSlots:
	case c.closed:
		c.say(msgDisconnect)
	case c.writeClosed && c.said != msgShutdown:
		c.say(msgShutdown)
	}
}

func (c *Conn) say(m message) {
	c.said = m
	c.postEmpty(m, verbs.SendSignaled)
}

// abort ends the connection without the message that gives the peer io.EOF.
func (c *Conn) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(net.ErrClosed)
	c.dropUnread()
}

// dropUnread frees what end has kept for Read.
func (c *Conn) dropUnread() {
	if c.err != nil {
		c.ep.in.buf = nil
	}
}

// end disconnects, and frees all but the bytes that can still be read. Only the
// first call counts.
func (c *Conn) end(err error) {
	if c.err != nil {
		return
	}
	c.err = err
	_ = c.link.Close() // never fails
	ring := c.ep.in.buf
	c.ep.close()
	if !c.closed && c.rx.read < c.rx.arrived {
		c.ep.in.buf = ring
	}
	for _, t := range []*time.Timer{c.ticker, c.linger} {
		if t != nil {
			t.Stop()
		}
	}
	c.wake()
}
