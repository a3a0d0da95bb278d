package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/verbs"
)

// A connection turns the events of one ID into transitions of its QP, and into what the
// program waits for. The device's gate guards it.
type connection struct {
	dev   *verbs.Device
	id    *ibcm.ID
	offer *offer // set while its QP is this connection's, until the ID has ended

	connected bool // the QP has reached RTS

	// The program's view. Each field is final once the channel after it is closed.
	confirmed  bool
	settled    chan struct{} // set-up has succeeded or failed
	cause      error
	ctx        context.Context // the program's use of the connection has ended
	cancel     context.CancelCauseFunc
	unanswered error
	over       chan struct{} // the peer knows that too, or will not answer
}

func newConnection(dev *verbs.Device) *connection {
	c := &connection{dev: dev, settled: make(chan struct{}), over: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

func (c *connection) do(f func() error) error { return c.dev.ConnectionManager().Do(f) }

func (c *connection) onEvent(e ibcm.Event) {
	switch e.Kind {
	case ibcm.RequestRepeated:
		c.id.SendMRA()
	case ibcm.Replied:
		c.onReply()
	case ibcm.Established:
		c.confirm()
		if c.connected && c.cause == nil { // else it is a resolution, or Close has begun
			c.offer.qp.Established(c.offer.KeepAlive, c.offer.Timeout, c.id.Heard.Kind == mad.REQ)
		}
	case ibcm.Disconnected:
		c.confirm() // the client was connected, even if its RTU is lost
		c.stop(e.Cause)
		c.id.Disconnect()
	case ibcm.Rejected:
		c.stop(&RejectError{Reason: e.Reason, Data: e.Data})
	default:
		c.stop(cmp.Or(e.Cause, errAnswered))
	}
	if e.Last() {
		c.offer, c.unanswered = nil, e.Unanswered // a Conn must not keep the QP's queues alive
		close(c.over)
	}
}

func (c *connection) confirm() {
	if !c.confirmed && c.cause == nil {
		c.confirmed = true
		close(c.settled)
	}
}

// claim makes c the owner of o's QP.
func (c *connection) claim(o *offer) error {
	if err := o.qp.Claim(c); err != nil {
		return fmt.Errorf("QP %v: %w", o.qp.QP().Num(), err)
	}
	c.offer = o
	o.terms = ibcm.Terms{
		Type: o.cfg.Type, RecvPSN: o.qp.QP().FirstPSN(), MTU: o.cfg.MTU, TrafficClass: o.TrafficClass, HopLimit: o.HopLimit,
		InitiatorDepth: uint8(o.InitiatorDepth), ResponderResources: uint8(o.ResponderResources),
	}
	return nil
}

// connectQP takes the QP to RTS, with the smaller of the two sides' depths.
func (c *connection) connectQP() error {
	o, t := c.offer, &c.offer.terms
	t.RecordPeer(&c.id.Heard)
	t.InitiatorDepth = min(t.InitiatorDepth, uint8(o.InitiatorDepth))
	t.ResponderResources = min(t.ResponderResources, uint8(o.ResponderResources))
	attr := qp.Attr{Dest: c.id.Peer.Device, MinRNRTimer: qp.DefaultRNRTimer}
	if len(c.dev.Link().MoreAddrs) > 0 {
		attr.Source = c.id.Local.Device.Addr()
	}
	for state := qp.Init; state <= qp.RTS; state++ {
		t.SetAttr(&attr, state)
	}
	if err := o.qp.Connect(attr, o.Timeout); err != nil {
		c.id.Trace("icm_qp_rtr_err")
		return err
	}
	c.connected = true
	return nil
}

// FirstRequest implements qp.Connection.
func (c *connection) FirstRequest() { c.id.Confirm() }

// RepeatREP implements qp.Connection.
func (c *connection) RepeatREP() { c.id.RepeatREP() }

// PeerSilent implements qp.Connection.
func (c *connection) PeerSilent(cause error) { c.id.PresumeDead(cause) }

// QPLost implements qp.Connection.
func (c *connection) QPLost(cause error) {
	// This lets the NAK with which the QP has failed arrive before the DREQ, so that the
	// peer's request fails with its real status and is not merely flushed.
	const dreqDelay = 5 * time.Millisecond

	c.offer = nil
	if !c.connected {
		c.id.Abandon(cause)
		return
	}
	c.stop(cause)
	c.id.DisconnectAfter(dreqDelay)
}

// stop ends the program's use of c. A QP that c has connected is flushed.
func (c *connection) stop(cause error) {
	if c.cause != nil {
		return
	}
	c.cause = cause
	if c.offer != nil && c.connected {
		c.offer.qp.Disconnect(fmt.Errorf("its connection has ended: %w", cause))
	} else if c.offer != nil {
		c.offer.qp.Release()
	}
	c.cancel(cause)
	if !c.confirmed {
		close(c.settled)
	}
}

// wait blocks until done is closed, or returns why ctx has ended.
func (c *connection) wait(ctx context.Context, done <-chan struct{}) error {
	if ctx == nil {
		return errs.NilContext
	}
	defer c.dev.Observer().Tracer.Sync(ctx)
	select {
	case <-done: // wins over a context that has ended
		return nil
	default:
	}
	if c.dev.Link().Await(ctx, done) {
		return nil
	}
	return contextError(ctx.Err())
}

func contextError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", errs.TimedOut, err)
	}
	return err
}
