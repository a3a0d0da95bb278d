package rsocket

import (
	"net"
	"sync"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// A Conn is a stream of bytes each way over an RC connection. It implements
// net.Conn, and is safe for concurrent use. It comes from [Dial] or [Listener.Accept],
// and holds its buffers and its share of the device until it is closed or fails.
type Conn struct {
	link       *cm.Conn
	peer       hello
	sendBuffer int

	mu      sync.Mutex // guards what follows; never held while waiting for the peer
	changed sync.Cond  // something that a call may wait for has happened
	ep      endpoint
	tx      sender
	rx      receiver
	driver
	closing

	readDeadline, writeDeadline deadline
	// err is why the connection has ended. Once it is set, ep is closed.
	err error
}

// newConn returns a connection that is ready to be given to the connection
// manager. It must be started, or its endpoint closed.
func newConn(dev *verbs.Device, cfg Config) (*Conn, error) {
	c := &Conn{
		sendBuffer: firstSize(cfg.SendBuffer),
		tx:         sender{longest: uint32(min(longestMessage, dev.Limits().MaxMessage)), mayGrow: cfg.SendBuffer == 0},
		rx:         receiver{mayGrow: cfg.ReceiveBuffer == 0},
	}
	c.changed.L = &c.mu
	if err := c.ep.open(dev, cfg, c); err != nil {
		c.ep.close()
		return nil, err
	}
	c.ep.shared = retain(dev)
	return c, nil
}

const notDialed = "the Conn is not from Dial or Accept"

func (c *Conn) made() bool { return c != nil && c.link != nil }

func (c *Conn) start(link *cm.Conn, peer hello) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.link, c.peer, c.ep.out = link, peer, make([]byte, c.sendBuffer)
	c.tx.limit, c.tx.targets[0] = peer.credits, peer.buffer
	c.rx.limit = credits
	c.rx.offer(&c.ep.in) // as the hello has
	c.timer = time.AfterFunc(tick, c.pollIfIdle)
	if c.deviceClosing {
		c.end(errDeviceClosed)
	}
	c.advance()
}

// LocalAddr returns a *net.TCPAddr with the device's IP address and the
// connection manager's port. Its zone names a UDP port other than 4791.
func (c *Conn) LocalAddr() net.Addr {
	if !c.made() {
		return nil
	}
	return netAddr(c.link.LocalAddr())
}

// RemoteAddr is [Conn.LocalAddr] for the peer.
func (c *Conn) RemoteAddr() net.Addr {
	if !c.made() {
		return nil
	}
	return netAddr(c.link.RemoteAddr())
}

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
