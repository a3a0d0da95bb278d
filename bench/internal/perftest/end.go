package perftest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/goroce/goroce/verbs"
)

const (
	// The depths of the queues are perftest's.
	sendDepth, recvDepth = 128, 512
	stallLimit           = 45 * time.Second // longer than a request takes to fail
)

// An end is a QP and its memory. It sends from the first half, and all that
// arrives goes to the second.
type end struct {
	Config
	qp      *verbs.QP
	cq      *verbs.CQ
	mr      *verbs.MR
	in      []byte
	request verbs.SendWR
	receive verbs.RecvWR
	wcs     [64]verbs.WC

	posted, completed, received int
}

func newEnd(dev *verbs.Device, c Config, mtu verbs.MTU, cycle int) (*end, error) {
	// A peer's last step through the cycle buffer may end beyond it.
	half := (c.Size + cycle + cacheLine) / cacheLine * cacheLine
	mem := make([]byte, 2*half)
	e := &end{Config: c, in: mem[half:]}
	pd, err := dev.AllocPD(nil)
	if err != nil {
		return nil, err
	}
	access := verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	if e.mr, err = pd.RegMR(mem, access); err != nil {
		return nil, err
	}
	if e.cq, err = dev.CreateCQ(sendDepth+recvDepth, nil); err != nil {
		return nil, err
	}
	e.receive = verbs.RecvWR{SGL: []verbs.SGE{e.mr.SGE(half, c.Size)}}
	e.request = verbs.SendWR{Op: c.op, SGL: []verbs.SGE{e.mr.SGE(0, c.Size)}}
	if c.op == verbs.OpRead || c.op == verbs.OpFetchAdd {
		e.request.SGL, e.request.Add = e.receive.SGL, 1
	}
	e.qp, err = pd.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, MaxSendWR: sendDepth, MaxRecvWR: recvDepth, SignalAll: true, MTU: mtu,
	})
	return e, err
}

func (e *end) key() key {
	ep := e.qp.Endpoint()
	return key{
		reads: uint32(ep.ReadDepth), qpn: uint32(ep.QPN), psn: uint32(ep.PSN), gid: ep.Addr.Addr(),
		rkey: uint32(e.mr.RKey()), addr: e.receive.SGL[0].Addr,
	}
}

func (e *end) connect(theirs []byte, mtu verbs.MTU) error {
	k, err := parseKey(theirs)
	if err != nil {
		return err
	}
	if k.gid != e.Peer {
		return fmt.Errorf("the peer's GID is %v: give perftest -x with the index of its RoCE v2 GID for %v", k.gid, e.Peer)
	}
	peer := verbs.Endpoint{
		Addr: netip.AddrPortFrom(k.gid, 0), QPN: verbs.QPN(k.qpn), PSN: verbs.PSN(k.psn), MTU: mtu,
		ReadDepth: int(min(k.reads, sendDepth)),
	}
	err = e.qp.Connect(peer, nil)
	if e.op != verbs.OpSend {
		e.request.RemoteAddr, e.request.RKey = k.addr, verbs.Key(k.rkey)
		return err
	}
	for i := 0; i < recvDepth && err == nil; i++ {
		err = e.qp.PostRecv(e.receive)
	}
	return err
}

// traffic does this end's part of the test. The server of a one-sided test has none.
func (e *end) traffic(ctx context.Context) (err error) {
	switch {
	case e.Client && e.latency:
		return e.ping(ctx)
	case e.Client:
		for e.posted < e.Iters && err == nil {
			err = e.post(ctx)
		}
	case e.op == verbs.OpSend:
		for n := 1; n <= e.Iters && err == nil; n++ {
			if err = e.await(ctx, &e.received, n); err == nil && e.latency {
				err = e.post(ctx)
			}
		}
	}
	if err != nil {
		return err
	}
	return e.await(ctx, &e.completed, e.posted)
}

func (e *end) ping(ctx context.Context) error {
	answers := &e.completed
	if e.op == verbs.OpSend {
		answers = &e.received
	}
	var counter uint64
	for start, last := time.Now(), time.Duration(0); e.posted < e.Iters; {
		if err := e.post(ctx); err != nil {
			return err
		}
		if err := e.await(ctx, answers, e.posted); err != nil {
			return err
		}
		now := time.Since(start)
		e.Lap(now - last)
		last = now
		if e.op == verbs.OpFetchAdd {
			old := binary.NativeEndian.Uint64(e.in)
			if e.posted > 1 && old != counter+1 {
				return fmt.Errorf("fetch-and-add returned %#x, want %#x", old, counter+1)
			}
			counter = old
		}
	}
	return e.await(ctx, &e.completed, e.posted)
}

// post posts one request, once the queue has room.
func (e *end) post(ctx context.Context) error {
	if err := e.await(ctx, &e.completed, e.posted+1-sendDepth); err != nil {
		return err
	}
	e.posted++
	return e.qp.PostSend(e.request)
}

// await polls until one of e's counts has reached want.
func (e *end) await(ctx context.Context, count *int, want int) error {
	var quietSince time.Time
	for *count < want {
		n, err := e.cq.Poll(e.wcs[:])
		for i := 0; i < n && err == nil; i++ {
			err = e.complete(&e.wcs[i])
		}
		switch {
		case err != nil:
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case n > 0 || quietSince.IsZero():
			quietSince = time.Now()
		case time.Since(quietSince) > stallLimit:
			return fmt.Errorf("stalled after %d of %d iterations: the peer has gone, or was given fewer", *count, e.Iters)
		}
	}
	return nil
}

func (e *end) complete(wc *verbs.WC) error {
	switch {
	case wc.Status != verbs.StatusSuccess:
		return wc.Err()
	case wc.Queue == verbs.SendQueue:
		e.completed++
		return nil
	case int(wc.ByteLen) != e.Size:
		return fmt.Errorf("a message of %d bytes arrived, but this end was given a size of %d", wc.ByteLen, e.Size)
	}
	e.received++
	return e.qp.PostRecv(e.receive)
}

// checkRead spoils what the READs brought, and has one more put it right.
func (e *end) checkRead(ctx context.Context) error {
	got := e.in[:e.Size]
	want := bytes.Clone(got)
	for i := range got {
		got[i] ^= 0xff
	}
	err := e.post(ctx)
	if err == nil {
		err = e.await(ctx, &e.completed, e.posted)
	}
	if err == nil && !bytes.Equal(got, want) {
		err = errors.New("two READs of the same memory differ")
	}
	return err
}

// checkSum counts the client's additions, wherever in the buffer it made them.
func (e *end) checkSum() error {
	var sum uint64
	e.mr.Do(func() {
		for b := e.in; len(b) > 0; b = b[8:] {
			sum += binary.NativeEndian.Uint64(b)
		}
	})
	if sum != uint64(e.Iters) {
		return fmt.Errorf("the client made %d additions, but this end was given %d iterations", sum, e.Iters)
	}
	return nil
}
