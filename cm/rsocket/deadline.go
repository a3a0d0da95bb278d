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

// SetDeadline sets both deadlines, as net.Conn describes.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline sets the deadline of current and future calls of Read.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline sets the deadline of current and future calls of Write.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(c, t)
	}
	return nil
}
