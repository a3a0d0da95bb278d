package main

import (
	"context"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// leastReceives, over all QPs, lets the receiver fall behind its device for a
// moment without the sender being told that it is not ready.
const leastReceives = 1024

// A receiver is the server of send_bw. It keeps its receive queues full.
type receiver struct {
	*device
	window   window
	depth    int
	wrs      []verbs.RecvWR // one chain, whose requests share sgl
	sgl      []verbs.SGE
	received uint64 // in this round
}

func newReceiver(s spec, network transport.Network) (end, error) {
	w := newWindow(s)
	depth := max(2*w.depth(), leastReceives/s.QPs)
	d, err := openDevice(s, network, shape{side: serverSide, dst: w.bytes(), recvDepth: depth})
	if err != nil {
		return nil, err
	}
	return &receiver{device: d, window: w, depth: depth, wrs: make([]verbs.RecvWR, depth), sgl: make([]verbs.SGE, 1)}, nil
}

func (r *receiver) connect(peer card) error {
	err := r.device.connect(peer)
	for qp := 0; qp < len(r.qps) && err == nil; qp++ {
		err = r.post(qp, r.depth)
	}
	return err
}

// post posts n receives on the QP with that index.
func (r *receiver) post(qp, n int) error {
	r.sgl[0] = r.dstMR.SGE(r.window.offset(qp), r.window.size)
	for i := range n {
		r.wrs[i] = verbs.RecvWR{ID: uint64(qp), SGL: r.sgl}
	}
	return r.qps[qp].PostRecv(r.wrs[:n]...)
}

// step empties the CQ, and replaces each run of one QP's receives in one call.
func (r *receiver) step() error {
	for {
		wcs, err := r.poll()
		if err != nil {
			return err
		}
		r.received += uint64(len(wcs))
		first := 0
		for i := range wcs {
			if err := checkLength(&wcs[i], uint32(r.window.size)); err != nil {
				return err
			}
			if i+1 < len(wcs) && wcs[i+1].ID == wcs[i].ID {
				continue
			}
			if err := r.post(int(wcs[i].ID), i+1-first); err != nil {
				return err
			}
			first = i + 1
		}
		if len(wcs) < len(r.wcs) {
			return nil
		}
	}
}

// verify need not wait: a SEND that has completed has been received.
func (r *receiver) verify(ctx context.Context, ops uint64) error {
	// Going through the device first waits out the batch that sent the last ACK.
	dataErr := r.device.verify(ctx, ops)
	if err := r.step(); err != nil {
		return err
	}
	got := r.received
	r.received = 0
	if err := checkCount("messages", got, ops); err != nil {
		return err
	}
	return dataErr
}
