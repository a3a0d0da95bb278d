package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

// An end is the client or the server. The client makes up the message, and each end
// must get back what it sent. That holds against rdma-core's tool too, which
// sends from the buffer that it receives into.
type end struct {
	opt options
	cq  *verbs.CQ
	qp  *verbs.QP

	receives interface{ PostRecv(...verbs.RecvWR) error } // qp, or its SRQ

	message, inbox []byte
	send           verbs.SendWR // of message
	recv           verbs.RecvWR // into inbox, and on UD the header area before it
	sent, received int          // completions so far
}

// newEnd returns an end with its first receive posted. Closing dev frees it.
func newEnd(dev *verbs.Device, opt options) (*end, error) {
	if mtu := dev.Port().ActiveMTU; opt.kind.qpType == verbs.UD && opt.size > int(mtu) {
		return nil, fmt.Errorf("-s is %d, and a datagram must fit the port's MTU of %d", opt.size, mtu)
	}
	header := opt.kind.header
	buf := make([]byte, opt.size+header+opt.size)
	e := &end{opt: opt, message: buf[:opt.size], inbox: buf[opt.size+header:]}
	for i := range e.message {
		if i%4096 != 0 { // with -c rdma-core's tools want each page to start with zero
			e.message[i] = byte(i % 251)
		}
	}

	pd, err := dev.AllocPD(nil)
	if err != nil {
		return nil, err
	}
	mr, err := pd.RegMR(buf, verbs.AccessLocalWrite)
	if err != nil {
		return nil, err
	}
	e.send = verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSignaled, SGL: []verbs.SGE{mr.SGE(0, opt.size)}}
	e.recv = verbs.RecvWR{SGL: []verbs.SGE{mr.SGE(opt.size, header+opt.size)}}
	e.cq, err = dev.CreateCQ(2, nil)
	if err != nil {
		return nil, err
	}
	if err := e.createQP(pd); err != nil {
		return nil, err
	}
	return e, e.receives.PostRecv(e.recv)
}

// createQP leaves the QP in a state that takes receives, so that one can be
// there before the peer sends.
func (e *end) createQP(pd *verbs.PD) (err error) {
	cfg := verbs.QPConfig{Type: e.opt.kind.qpType, SendCQ: e.cq, RecvCQ: e.cq, MaxSendWR: 1, MaxRecvWR: 1}
	if cfg.Type == verbs.UD {
		cfg.QKey = qKey
	} else {
		cfg.MTU = e.opt.mtu
	}
	if e.opt.kind.srq {
		cfg.SRQ, err = pd.CreateSRQ(verbs.SRQConfig{MaxWR: 1})
		if err != nil {
			return err
		}
	}
	e.qp, err = pd.CreateQP(cfg)
	if err != nil {
		return err
	}
	e.receives = e.qp
	if cfg.SRQ != nil {
		e.receives = cfg.SRQ
	}
	if cfg.Type == verbs.UD {
		return e.qp.Ready()
	}
	return e.qp.Init()
}

// connect aims the end at peer. UD has no connection: each send says where it goes.
func (e *end) connect(peer verbs.Endpoint) error {
	if e.opt.kind.qpType == verbs.UD {
		e.send.To = verbs.Dest{Addr: peer.Addr, QPN: peer.QPN, QKey: qKey}
		return nil
	}
	return e.qp.Connect(peer, &verbs.ConnectConfig{Timeout: e.opt.timeout})
}

func (e *end) run() error {
	turn := e.pong
	if e.opt.isClient() {
		turn = e.ping
	}
	for round := 1; round <= e.opt.rounds; round++ {
		if err := turn(round); err != nil {
			return fmt.Errorf("round %d: %w", round, err)
		}
	}
	return e.await(e.opt.rounds, e.opt.rounds)
}

// ping is the client's round.
func (e *end) ping(round int) error {
	if err := e.qp.PostSend(e.send); err != nil {
		return err
	}
	if err := e.await(round, round); err != nil {
		return err
	}
	return e.takeMessage()
}

// pong is the server's round.
func (e *end) pong(round int) error {
	if err := e.await(round-1, round); err != nil {
		return err
	}
	if round == 1 {
		copy(e.message, e.inbox)
	}
	if err := e.takeMessage(); err != nil {
		return err
	}
	return e.qp.PostSend(e.send)
}

// takeMessage checks the message in the inbox, and makes room for the next.
func (e *end) takeMessage() error {
	if !bytes.Equal(e.inbox, e.message) {
		return errors.New("the message that came back is not the one sent")
	}
	clear(e.inbox) // or bytes that never arrive would pass next time
	return e.receives.PostRecv(e.recv)
}

// await waits until that many sends and receives have completed in all.
func (e *end) await(sent, received int) error {
	const hint = "do both ends have the same -type, -n, -s and -m?"
	// The transport notices a dead peer only on RC, while a send is outstanding.
	ctx, cancel := context.WithTimeout(context.Background(), e.opt.timeout)
	defer cancel()
	var wcs [1]verbs.WC
	for e.sent < sent || e.received < received {
		_, err := e.cq.Wait(ctx, wcs[:])
		wc := wcs[0]
		length := int(wc.ByteLen) - e.opt.kind.header
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("nothing from the peer for %v: is it alive, and %s", e.opt.timeout, hint)
		case err != nil:
			return err
		case wc.Status != verbs.StatusSuccess:
			return fmt.Errorf("%w; %s", wc.Err(), hint)
		case wc.Queue == verbs.SendQueue:
			e.sent++
		case length != e.opt.size:
			return fmt.Errorf("received %d bytes, not %d; %s", length, e.opt.size, hint)
		default:
			e.received++
		}
	}
	return nil
}
