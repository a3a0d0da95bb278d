package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// A client is one connection to a store, for one goroutine at a time.
type client struct {
	layout
	conn *cm.Conn
	qp   *verbs.QP
	cq   *verbs.CQ
}

// dial connects to a server. Closing dev frees the client.
func dial(ctx context.Context, dev *verbs.Device, server netip.AddrPort) (*client, error) {
	c := new(client)
	pd, err := dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	if err != nil {
		return nil, err
	}
	c.cq, err = dev.CreateCQ(1, nil)
	if err != nil {
		return nil, err
	}
	c.qp, err = pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: c.cq, RecvCQ: c.cq, MaxSendWR: 1, SignalAll: true})
	if err != nil {
		return nil, err
	}
	c.conn, err = cm.Connect(ctx, c.qp, cm.Addr{Device: server, Port: cmPort}, &params)
	if err != nil {
		return nil, err
	}
	_, err = binary.Decode(c.conn.PeerParams().Data, binary.BigEndian, &c.layout)
	if err != nil || c.Magic != magic || c.Buckets == 0 {
		c.conn.Close()
		return nil, fmt.Errorf("%v is not a kv server", server)
	}
	return c, nil
}

// do runs one request on the server's memory, and waits for it. Waiting is what
// keeps the steps in order: of READs posted together, one whose answer is lost
// runs again, perhaps after the next.
//
// After an error the request may yet run and a lock may be held, so do
// disconnects, which settles both.
func (c *client) do(ctx context.Context, wr verbs.SendWR, addr uint64, local []byte) error {
	wr.RemoteAddr, wr.RKey, wr.SGL = addr, c.Key, []verbs.SGE{{Data: local}}
	var wcs [1]verbs.WC
	err := ctx.Err()
	if err == nil {
		err = c.qp.PostSend(wr)
	}
	if err == nil {
		_, err = c.cq.Wait(ctx, wcs[:])
	}
	if err == nil {
		err = wcs[0].Err()
	}
	if err != nil {
		c.conn.Close()
	}
	return err
}
