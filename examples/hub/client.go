package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// A client is one connection to a hub, for one goroutine.
type client struct {
	cq    *verbs.CQ
	qp    *verbs.QP
	tag   uint64 // of the last request
	reply [replySize]byte
}

// newClientPD returns a PD in which any number of clients can dial. It spares
// them registering their few bytes.
func newClientPD(dev *verbs.Device) (*verbs.PD, error) {
	return dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
}

// dial connects to the hub at to. pd is from newClientPD.
func dial(ctx context.Context, pd *verbs.PD, to cm.Addr) (_ *client, err error) {
	c := &client{}
	c.cq, err = pd.Device().CreateCQ(2, nil)
	if err != nil {
		return nil, err
	}
	c.qp, err = pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: c.cq, RecvCQ: c.cq, MaxSendWR: 1, MaxRecvWR: 1, SignalAll: true})
	if err != nil {
		return nil, errors.Join(err, c.cq.Close())
	}
	// The Conn is not needed: its end flushes the QP, and closing the QP ends it.
	if _, err := cm.Connect(ctx, c.qp, to, &params); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

// take asks for a ticket. After an error the client can only be closed.
func (c *client) take(ctx context.Context) (uint64, error) {
	c.tag++
	if err := c.qp.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{{Data: c.reply[:]}}}); err != nil {
		return 0, err
	}
	if err := c.send(binary.BigEndian.AppendUint64(nil, c.tag)); err != nil {
		return 0, err
	}
	var wc [1]verbs.WC
	for range 2 { // the send and the receive, in either order
		if _, err := c.cq.Wait(ctx, wc[:]); err != nil {
			return 0, err
		}
		if err := wc[0].Err(); err != nil {
			return 0, err
		}
	}
	if tag := binary.BigEndian.Uint64(c.reply[:]); tag != c.tag {
		return 0, fmt.Errorf("got the reply to request %d, want that to %d", tag, c.tag)
	}
	return binary.BigEndian.Uint64(c.reply[requestSize:]), nil
}

func (c *client) send(request []byte) error {
	return c.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, SGL: []verbs.SGE{{Data: request}}})
}

// close disconnects without waiting.
func (c *client) close() error {
	return errors.Join(c.qp.Close(), c.cq.Close())
}
