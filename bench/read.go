package main

import (
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// A reader is the client of read_lat.
type reader struct {
	*device
	sgl  []verbs.SGE
	turn int
}

func newReader(s spec, network transport.Network) (client, error) {
	d, err := openDevice(s, network, shape{side: clientSide, dst: int(s.Size), sendDepth: 1, signalled: 1})
	if err != nil {
		return nil, err
	}
	return &reader{device: d, sgl: []verbs.SGE{d.dstMR.SGE(0, len(d.dst))}}, nil
}

func newReadTarget(s spec, network transport.Network) (end, error) {
	return openDevice(s, network, shape{side: serverSide, src: int(s.Size)})
}

func (r *reader) run(m *meter) error {
	wr := verbs.SendWR{
		Op: verbs.OpRead, Flags: verbs.SendSignaled,
		SGL: r.sgl, RemoteAddr: r.peer.Src.Addr, RKey: r.peer.Src.RKey,
	}
	body := r.dst
	tail := cutStamp(&body)
	var want uint64
	for i := len(body); i < len(r.dst); i++ {
		want = want<<8 | uint64(r.want.at(i))
	}
	for more := true; more; more = m.lap() {
		tail.set(^want) // for this READ, not an earlier one, to put right
		if err := r.qps[r.turn].PostSend(wr); err != nil {
			return err
		}
		r.turn = r.after(r.turn)
		if _, err := r.await(m); err != nil {
			return err
		}
		if err := tail.check(want); err != nil {
			return err
		}
	}
	return nil
}
