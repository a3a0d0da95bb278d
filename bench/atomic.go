package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

const counterSize = 8

// An adder is the client of atomic_lat. It adds 1 to a counter that starts each
// round at the seed, so it knows what every atomic must return.
type adder struct {
	*device
	sgl  []verbs.SGE
	next uint64
	turn int
}

func newAdder(s spec, network transport.Network) (client, error) {
	d, err := openDevice(s, network, shape{side: clientSide, dst: counterSize, sendDepth: 1, signalled: 1})
	if err != nil {
		return nil, err
	}
	return &adder{device: d, sgl: []verbs.SGE{d.dstMR.SGE(0, counterSize)}}, nil
}

func (a *adder) prepare(seed uint64) {
	a.next = seed
	binary.NativeEndian.PutUint64(a.dst, ^seed)
}

func (a *adder) run(m *meter) error {
	wr := verbs.SendWR{
		Op: verbs.OpFetchAdd, Flags: verbs.SendSignaled, Add: 1,
		SGL: a.sgl, RemoteAddr: a.peer.Dst.Addr, RKey: a.peer.Dst.RKey,
	}
	for more := true; more; more = m.lap() {
		if err := a.qps[a.turn].PostSend(wr); err != nil {
			return err
		}
		a.turn = a.after(a.turn)
		if _, err := a.await(m); err != nil {
			return err
		}
		if old := binary.NativeEndian.Uint64(a.dst); old != a.next {
			return fmt.Errorf("%w: fetch-and-add returned %#x, want %#x", errWrongData, old, a.next)
		}
		a.next++
	}
	return nil
}

// verify has nothing left to do: run checks every result.
func (a *adder) verify(context.Context, uint64) error { return nil }

// A counter is the passive server of atomic_lat.
type counter struct {
	*device
	start uint64
}

func newCounter(s spec, network transport.Network) (end, error) {
	d, err := openDevice(s, network, shape{side: serverSide, dst: counterSize})
	if err != nil {
		return nil, err
	}
	return &counter{device: d}, nil
}

func (c *counter) prepare(seed uint64) {
	c.start = seed
	c.dstMR.Do(func() { binary.NativeEndian.PutUint64(c.dst, seed) })
}

func (c *counter) verify(_ context.Context, ops uint64) error {
	var now uint64
	c.dstMR.Do(func() { now = binary.NativeEndian.Uint64(c.dst) })
	return checkCount("additions", now-c.start, ops)
}
