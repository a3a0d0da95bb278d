package rsocket

import (
	"net"
	"time"

	"github.com/goroce/goroce/verbs"
)

// closing is how far the orderly end of a connection has got.
type closing struct {
	closed, writeClosed bool // by the program
	peerClosed          bool // the peer reads no more
	deviceClosing       bool
	lastEnd             message // the last of msgShutdown and msgDisconnect to be posted
	peerSilent          bool    // for so long that Close returns
}

// Close waits this long for a silent peer, and longer while bytes are unacknowledged: for a busy
// Linux peer answers only every 655 ms.
const idleCloseWait, closeWait = 250 * time.Millisecond, time.Second

// CloseWrite ends the stream to the peer, which reads io.EOF after the last byte.
// Reading goes on. Like Write, CloseWrite waits until that has left the process, or the
// write deadline has passed.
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
	for c.tx.writing { // which now fails
		c.changed.Wait()
	}
	c.tx.writing = true
	for c.lastEnd != msgShutdown && c.err == nil && !c.peerClosed && c.checkInterrupted() == nil {
		c.await()
	}
	left := c.err == nil && (c.checkInterrupted() != nil || c.awaitSent() == nil)
	c.tx.writing = false
	c.changed.Broadcast()
	if c.err != nil && !c.peerClosed && !left {
		c.writeClosed = false // so that later calls give this error too
		return c.opError("close", c.err)
	}
	return nil
}

// Close fails the calls under way and drops what has not been read. The peer gets
// all that was written, and then io.EOF.
//
// Close waits until the peer's device has acknowledged that, usually for a round
// trip; the peer's program need not read. If the peer is silent for a second, Close
// returns and the device goes on trying. After [Config.Timeout] without an
// acknowledgement, the connection is reset. As with TCP, a nil error does not prove
// delivery. A second call fails with net.ErrClosed.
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
	c.writeDeadline.set(c, time.Time{})
	if c.delivered() {
		c.beginLinger(idleCloseWait)
	} else {
		c.beginLinger(closeWait)
	}
	for c.err == nil && !c.peerSilent {
		c.await()
	}
	c.dropUnread()
	return nil
}

// beginDeviceClose has the connection end once what was written is delivered. The
// program has not said that its stream is complete, so the peer gets no io.EOF.
func (c *Conn) beginDeviceClose() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deviceClosing = true
	if c.link == nil || c.closed || c.err != nil { // start ends one that is half-open
		return
	}
	if c.writeClosed == (c.lastEnd == msgShutdown) && c.delivered() {
		c.end(errDeviceClosed)
	}
	c.beginLinger(closeWait)
}

// delivered reports whether the peer has acknowledged all that it is owed.
func (c *Conn) delivered() bool {
	return c.err == nil && (c.tx.owed == 0 || c.ep.qp.Protocol().Delivered())
}

func (c *Conn) awaitEnd() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.link != nil && c.err == nil {
		c.await()
	}
}

// beginLinger bounds the wait for a peer that acknowledges nothing.
func (c *Conn) beginLinger(patience time.Duration) {
	c.advanceClose()
	c.wake()
	if c.err == nil {
		c.ep.qp.Protocol().Linger(patience, c.onPeerSilent)
	}
}

func (c *Conn) onPeerSilent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peerSilent = true
	c.wake()
}

func (c *Conn) closedError() error {
	if c.closed {
		return net.ErrClosed
	}
	return errDeviceClosed
}

// advanceClose posts the end of the stream, and ends a closing connection that has
// nothing left to deliver.
func (c *Conn) advanceClose() {
	switch {
	case c.err != nil:
	case c.peerClosed && (c.closed || c.deviceClosing):
		c.end(c.closedError())
	case c.peerClosed, c.tx.slots == sendSlots:
	case c.closed && c.lastEnd != msgDisconnect:
		c.postEnd(msgDisconnect)
	case c.writeClosed && c.lastEnd != msgShutdown && !c.closed:
		c.postEnd(msgShutdown)
	case !c.closed && !c.deviceClosing:
	case c.tx.owed == 0:
		c.end(c.closedError())
	case c.tx.unsignaled > 0:
		c.postEmpty(msgKeepAlive, verbs.SendSignaled) // for the sake of its completion
	}
}

func (c *Conn) postEnd(m message) {
	c.lastEnd = m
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
		c.rx.dropBuffer()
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
	c.ep.close()
	if c.closed || len(c.rx.unread()) == 0 {
		c.rx.dropBuffer()
	}
	c.timer.Stop()
	c.wake()
}
