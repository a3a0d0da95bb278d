package rsocket

import (
	"context"
	"time"

	"github.com/goroce/goroce/verbs"
)

// A driver says who takes a connection's completions. A call that has to wait does so itself, in
// CQ.Wait, since a hand-off from another goroutine would cost more than a round trip. When no call
// has done so for a tick, the CQ is armed and the device's watcher takes over. Arming it at once
// would wake the watcher for every message, and double the latency.
//
// Until the connection ends, a call is waiting, the timer is running or the CQ is armed.
type driver struct {
	waiting bool // a call is in CQ.Wait, without the lock
	waited  bool // one has been since pollIfIdle last ran, and so the timer is running
	timer   *time.Timer

	waitCtx   context.Context // for CQ.Wait and AwaitSent; replaced once it is spent
	interrupt context.CancelFunc
}

const (
	// tick is long enough to cost a busy connection nothing. Only a peer that
	// has run out of credits ever waits for it.
	tick = 2 * time.Millisecond
	// batch is the number of completions taken at once.
	batch = 8
)

// await lets go of the lock until something may have changed.
func (c *Conn) await() {
	if c.waiting {
		c.changed.Wait()
		return
	}
	var wcs [batch]verbs.WC
	ctx, cq := c.interruptible(), c.ep.cq
	c.waiting = true
	c.mu.Unlock()
	n, err := cq.Wait(ctx, wcs[:])
	c.mu.Lock()
	c.waiting = false
	if !c.waited && c.err == nil {
		c.waited = true
		c.timer.Reset(tick)
	}
	if err != nil && ctx.Err() == nil {
		c.end(translate(err))
	}
	c.complete(wcs[:n])
	c.advance()
	c.changed.Broadcast()
}

// interruptible returns a context that the next wake ends.
func (c *Conn) interruptible() context.Context {
	if c.waitCtx == nil {
		c.waitCtx, c.interrupt = context.WithCancel(context.Background())
	}
	return c.waitCtx
}

// wake has every waiting call look again, after a change that no completion brought.
func (c *Conn) wake() {
	if (c.waiting || c.tx.writing) && c.waitCtx != nil {
		c.interrupt()
		c.waitCtx = nil
	}
	c.changed.Broadcast()
}

// noWait makes CQ.Wait take only what is there. Unlike CQ.Poll it then leaves the
// socket to whoever has it.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// pollIfIdle follows the timer and the CQ's firing. It takes the completions of a connection on which
// no call has waited lately, and never waits itself.
func (c *Conn) pollIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited := c.waited
	c.waited = false
	switch {
	case c.err != nil, c.waiting:
	case waited:
		c.timer.Reset(tick)
	default:
		c.armAndPoll()
	}
}

func (c *Conn) armAndPoll() {
	if err := c.ep.cq.Arm(false); err != nil {
		c.end(translate(err))
		return
	}
	// This loop ends, as nothing is posted until it has.
	var wcs [batch]verbs.WC
	for n := batch; n == batch && c.err == nil; {
		n, _ = c.ep.cq.Wait(noWait, wcs[:]) // Arm reports a CQ that has failed
		c.complete(wcs[:n])
	}
	c.advance()
	c.changed.Broadcast()
}

// complete takes note of completions. It posts nothing.
func (c *Conn) complete(wcs []verbs.WC) {
	for i := 0; i < len(wcs) && c.err == nil; i++ {
		switch wc := &wcs[i]; {
		case wc.Status != verbs.StatusSuccess:
			c.end(translate(wc.Err()))
		case wc.Queue == verbs.SendQueue:
			c.tx.onSent(requestID(wc.ID))
		default:
			if err := c.onMessage(wc); err != nil {
				c.rx.discard() // the peer may have written over it
				c.end(err)
			}
		}
	}
}

// advance posts what the connection owes its peer. It runs before any Write gets
// a slot that has come free, so these messages need none reserved.
func (c *Conn) advance() {
	c.replenish()
	c.advanceClose()
}
