package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// A shape is what an end needs of its device.
type shape struct {
	side                 side
	src, dst             int // bytes
	sendDepth, recvDepth int // of each QP
	inline               int // bytes
	signalled            int // the most send completions pending on each QP
}

// A device is an end made of verbs: a source and a destination region, and QPs
// that share one CQ. By itself it is a passive target.
type device struct {
	payload
	dev          *verbs.Device
	pd           *verbs.PD
	cq           *verbs.CQ
	qps          []*verbs.QP
	srcMR, dstMR *verbs.MR
	peer         card // its memory only
	wcs          [64]verbs.WC
}

func openDevice(s spec, network transport.Network, sh shape) (*device, error) {
	d, err := openBareDevice(s, network, sh)
	if err != nil {
		return nil, err
	}
	if err := d.addQPs(s, sh); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

// openBareDevice makes everything but the QPs.
func openBareDevice(s spec, network transport.Network, sh shape) (*device, error) {
	dev, _, err := openVerbs(s, network, verbs.Limits{})
	if err != nil {
		return nil, err
	}
	d := &device{dev: dev, payload: payload{side: sh.side, src: make([]byte, sh.src), dst: make([]byte, sh.dst)}}
	if err := d.furnish(s, sh); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return d, nil
}

func (d *device) furnish(s spec, sh shape) (err error) {
	if d.pd, err = d.dev.AllocPD(nil); err != nil {
		return err
	}
	if d.srcMR, err = d.pd.RegMR(d.src, verbs.AccessRemoteRead); err != nil {
		return err
	}
	if d.dstMR, err = d.pd.RegMR(d.dst, verbs.AccessLocalWrite|verbs.AccessRemoteWrite|verbs.AccessRemoteAtomic); err != nil {
		return err
	}
	d.cq, err = d.dev.CreateCQ(max(1, s.QPs*(sh.signalled+sh.recvDepth)), nil)
	return err
}

func (d *device) addQPs(s spec, sh shape) (err error) {
	d.qps = make([]*verbs.QP, s.QPs)
	for i := range d.qps {
		d.qps[i], err = d.pd.CreateQP(verbs.QPConfig{
			Type: verbs.RC, SendCQ: d.cq, RecvCQ: d.cq, MaxSendWR: sh.sendDepth, MaxRecvWR: sh.recvDepth,
			MaxInline: sh.inline, MTU: s.MTU,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *device) card() card {
	c := card{Src: remoteMemory{d.srcMR.Addr(), d.srcMR.RKey()}, Dst: remoteMemory{d.dstMR.Addr(), d.dstMR.RKey()}}
	for _, qp := range d.qps {
		c.QPs = append(c.QPs, qp.Endpoint())
	}
	return c
}

func (d *device) connect(peer card) error {
	if len(peer.QPs) != len(d.qps) {
		return fmt.Errorf("the peer has %d QPs, want %d", len(peer.QPs), len(d.qps))
	}
	d.peer = card{Src: peer.Src, Dst: peer.Dst}
	for i, qp := range d.qps {
		if err := qp.Connect(peer.QPs[i], nil); err != nil {
			return err
		}
	}
	return nil
}

// prepare, like verify, goes through MR.Do because the peer has access to the
// memory. Holding up the device does no harm between rounds.
func (d *device) prepare(seed uint64) { d.dstMR.Do(func() { d.refill(seed) }) }

func (d *device) verify(context.Context, uint64) (err error) {
	d.dstMR.Do(func() { err = d.check() })
	return err
}

func (d *device) resent() uint64 { return resentPackets(d.dev) }

func (d *device) close() error { return d.dev.Close() }

// poll returns the completions that are ready, all successful. They are good
// until the next call.
func (d *device) poll() ([]verbs.WC, error) {
	n, err := d.cq.Poll(d.wcs[:])
	for i := range n {
		if d.wcs[i].Status != verbs.StatusSuccess {
			return nil, d.wcs[i].Err()
		}
	}
	return d.wcs[:n], err
}

// await spins until poll has something.
func (d *device) await(m *meter) ([]verbs.WC, error) {
	for {
		if err := m.yield(); err != nil {
			return nil, err
		}
		if wcs, err := d.poll(); len(wcs) > 0 || err != nil {
			return wcs, err
		}
	}
}

// after returns the index of the QP whose turn follows that of i.
func (d *device) after(i int) int {
	if i+1 == len(d.qps) {
		return 0
	}
	return i + 1
}

func checkLength(wc *verbs.WC, want uint32) error {
	if wc.ByteLen != want {
		return fmt.Errorf("%w: a message of %d bytes arrived, want %d", errWrongData, wc.ByteLen, want)
	}
	return nil
}
