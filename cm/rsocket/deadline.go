package rsocket

import (
	"net"
	"time"
)

// A deadline is guarded by its connection's lock.
type deadline struct {
	at     time.Time
	passed bool
	timer  *time.Timer
}

// set moves d, and wakes c's calls when it passes.
func (d *deadline) set(c *Conn, at time.Time) {
	d.at, d.passed = at, false
	if d.timer != nil {
		d.timer.Stop()
	}
	if at.IsZero() {
		return
	}
	switch left := time.Until(at); {
	case left <= 0:
		d.passed = true
		c.wake()
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			d.set(c, d.at) // which may have moved since the timer fired
		})
	}
}

// SetDeadline sets both deadlines, as net.Conn describes. Like the calls for one
// deadline, it fails once the connection has been closed.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline of current and future calls of Read.
func (c *Conn) SetReadDeadline(t time.Time) error {
	if !c.made() {
		return unmade("set", notDialed)
	}
	return c.setDeadline(&c.readDeadline, t)
}

// SetWriteDeadline sets the deadline of current and future calls of Write.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if !c.made() {
		return unmade("set", notDialed)
	}
	return c.setDeadline(&c.writeDeadline, t)
}

func (c *Conn) setDeadline(d *deadline, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", net.ErrClosed)
	}
	d.set(c, t)
	return nil
}
