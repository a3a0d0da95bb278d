package verbs

import (
	"context"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/mailbox"
)

// A CompChannel is a completion channel: it lets one goroutine wait for many
// CQs. For a single CQ, [CQ.Wait] is simpler and quicker.
type CompChannel struct {
	object object
	dev    *Device
	fired  *mailbox.Box[*CQ, struct{}]
}

// CreateCompChannel returns a channel for [CQConfig.Channel]. It fails as
// [Device.AllocPD] does.
func (d *Device) CreateCompChannel() (*CompChannel, error) {
	return get(d, "create completion channel", func() (*CompChannel, error) {
		ch := &CompChannel{dev: d, fired: mailbox.New[*CQ, struct{}](func(c *CQ) bool { return c.object.closed.Load() })}
		return ch, d.objects.add(&ch.object, ch, &d.objects.channels)
	})
}

// String returns the name that errors give the channel.
func (ch *CompChannel) String() string {
	return name(ch, "completion channel", func() int { return ch.object.serial })
}

// Next returns the CQ that fired longest ago, waiting for one until ctx ends or
// the channel is closed. There is nothing to acknowledge: call [CQ.Arm] again,
// and then poll until the CQ is empty. A CQ that fires again before Next has
// returned it is returned once.
func (ch *CompChannel) Next(ctx context.Context) (*CQ, error) {
	var c *CQ
	err := do(ch, "wait on completion channel", func() (err error) {
		c, err = ch.fired.Take(ctx, ch.dev.link)
		if err == nil {
			c.fired.Store(false)
		}
		return err
	})
	return c, err
}

// Close frees the channel and wakes those who wait on it. It fails with
// [ErrBusy] while a CQ uses it.
func (ch *CompChannel) Close() error {
	return do(ch, "close", func() error { return ch.dev.objects.close(&ch.object, nil) })
}

func (ch *CompChannel) release() { ch.fired.Close(errs.Closed.Errorf("the channel is closed")) }

// fire puts c on its channel, unless it is there.
func (c *CQ) fire() {
	if !c.fired.Swap(true) {
		c.cfg.Channel.fired.Put(c)
	}
}

// Arm makes the CQ fire on its channel, once, when the next completion is added.
// Those already in it do not count, so arm first and poll afterwards.
//
// With solicitedOnly, it fires only for a message sent with [SendSolicited] or
// for a failure. That does not narrow an arming for any completion. Arm fails if the
// CQ has no channel, has overrun or is closed.
func (c *CQ) Arm(solicitedOnly bool) error {
	return do(c, "arm CQ", func() error {
		if c.cfg.Channel == nil {
			return errs.Invalid.Errorf("%v has no Channel to fire on", c)
		}
		c.dev.observer.Arming()
		return c.ring.Arm(solicitedOnly)
	})
}
