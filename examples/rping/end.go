package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// An advert is the only message, sent big-endian. The client's name a buffer. The
// server's are zeros, and say that it has finished with that buffer.
type advert struct {
	Addr   uint64
	Key    verbs.Key
	Length uint32
}

const advertSize = 16

// params has the read depths of rdma-core's rping. An end spends its time
// waiting for messages, and KeepAlive has it notice a silent peer sooner than by default.
var params = &cm.Params{InitiatorDepth: 1, ResponderResources: 1, KeepAlive: 5 * time.Second}

// An end is one side of a connection. It does one thing at a time, and always has
// a receive posted when the peer may send.
type end struct {
	pd              *verbs.PD
	qp              *verbs.QP
	sends, receives *verbs.CQ
	inbox           [advertSize]byte
}

// newEnd returns an end whose QP is ready to be connected.
func newEnd(dev *verbs.Device) (_ *end, err error) {
	e := new(end)
	e.pd, err = dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	if err != nil {
		return nil, err
	}
	e.sends, err = dev.CreateCQ(1, nil)
	if err != nil {
		return nil, err
	}
	e.receives, err = dev.CreateCQ(1, nil)
	if err != nil {
		return nil, err
	}
	e.qp, err = e.pd.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: e.sends, RecvCQ: e.receives, MaxSendWR: 1, MaxRecvWR: 1, SignalAll: true,
	})
	if err != nil {
		return nil, err
	}
	if err := e.qp.Init(); err != nil {
		return nil, err
	}
	return e, e.listen()
}

// close disconnects, and frees an end that has no regions.
func (e *end) close() {
	e.qp.Close()
	e.sends.Close()
	e.receives.Close()
	e.pd.Close()
}

func (e *end) listen() error {
	return e.qp.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{{Data: e.inbox[:]}}})
}

func (e *end) receive(ctx context.Context) (ad advert, _ error) {
	wc, err := next(ctx, e.receives)
	if err != nil {
		return ad, err
	}
	if _, err := binary.Decode(e.inbox[:wc.ByteLen], binary.BigEndian, &ad); err != nil {
		return ad, fmt.Errorf("the peer is no rping: its message has %d bytes, not %d", wc.ByteLen, advertSize)
	}
	return ad, e.listen()
}

func (e *end) send(ctx context.Context, ad advert) error {
	message, err := binary.Append(nil, binary.BigEndian, ad)
	if err != nil {
		return err
	}
	return e.do(ctx, verbs.OpSend, message, advert{})
}

// do posts a request and waits for it. remote is for a READ or a WRITE.
func (e *end) do(ctx context.Context, op verbs.Op, local []byte, remote advert) error {
	err := e.qp.PostSend(verbs.SendWR{Op: op, SGL: []verbs.SGE{{Data: local}}, RemoteAddr: remote.Addr, RKey: remote.Key})
	if err == nil {
		_, err = next(ctx, e.sends)
	}
	return err
}

// next waits for a completion, and returns a failed one as an error.
func next(ctx context.Context, cq *verbs.CQ) (verbs.WC, error) {
	var wcs [1]verbs.WC
	if err := ctx.Err(); err != nil { // Wait does not look while completions keep coming
		return verbs.WC{}, err
	}
	if _, err := cq.Wait(ctx, wcs[:]); err != nil {
		return verbs.WC{}, err
	}
	return wcs[0], wcs[0].Err()
}
