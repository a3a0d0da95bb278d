package main

import (
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// A streamer is the client of send_bw, write_bw and read_bw.
type streamer struct {
	*device
	window window
	op     verbs.Op
	wrs    []verbs.SendWR // one chain, whose requests share sgl
	sgl    []verbs.SGE
	aimed  int // the QP that wrs are made out for, or -1
}

func streamClient(op verbs.Op) func(spec, transport.Network) (client, error) {
	return func(s spec, network transport.Network) (client, error) {
		w := newWindow(s)
		d, err := openDevice(s, network, streamShape(op, w))
		if err != nil {
			return nil, err
		}
		return newStreamer(d, op, w), nil
	}
}

func streamShape(op verbs.Op, w window) shape {
	sh := shape{side: clientSide, src: w.bytes(), sendDepth: w.depth(), signalled: w.bursts}
	if op == verbs.OpRead {
		sh.src, sh.dst = 0, w.bytes()
	}
	return sh
}

func newStreamer(d *device, op verbs.Op, w window) *streamer {
	return &streamer{device: d, window: w, op: op, wrs: make([]verbs.SendWR, w.chain), sgl: make([]verbs.SGE, 1), aimed: -1}
}

func newStreamSink(s spec, network transport.Network) (end, error) {
	return openDevice(s, network, shape{side: serverSide, dst: newWindow(s).bytes()})
}

func newStreamSource(s spec, network transport.Network) (end, error) {
	return openDevice(s, network, shape{side: serverSide, src: newWindow(s).bytes()})
}

// run fills the window, and then answers each completion with a burst on its
// QP. Every QP gets one burst however short the round, so that all of the
// destination is written.
func (s *streamer) run(m *meter) error {
	outstanding, more := 0, true
	for pass := 0; pass < s.window.bursts && more; pass++ {
		for qp := range s.qps {
			if err := s.post(qp); err != nil {
				return err
			}
		}
		outstanding += len(s.qps)
		more = m.count(0)
	}
	for outstanding > 0 {
		wcs, err := s.await(m)
		if err != nil {
			return err
		}
		if !m.count(len(wcs) * s.window.burst()) {
			outstanding -= len(wcs)
			continue
		}
		for i := range wcs {
			m.shares[wcs[i].ID] += uint64(s.window.burst())
			if err := s.post(int(wcs[i].ID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// post posts one burst on the QP with that index.
func (s *streamer) post(qp int) error {
	if qp != s.aimed {
		s.aim(qp)
	}
	last := &s.wrs[len(s.wrs)-1]
	last.Flags = 0
	for left := s.window.chains; left > 0; left-- {
		if left == 1 {
			last.Flags = verbs.SendSignaled
		}
		if err := s.qps[qp].PostSend(s.wrs...); err != nil {
			return err
		}
	}
	return nil
}

func (s *streamer) aim(qp int) {
	local, remote := s.srcMR, s.peer.Dst
	if s.op == verbs.OpRead {
		local, remote = s.dstMR, s.peer.Src
	}
	offset := s.window.offset(qp)
	s.sgl[0] = local.SGE(offset, s.window.size)
	wr := verbs.SendWR{ID: uint64(qp), Op: s.op, SGL: s.sgl}
	if s.op != verbs.OpSend {
		wr.RemoteAddr, wr.RKey = remote.Addr+uint64(offset), remote.RKey
	}
	for i := range s.wrs {
		s.wrs[i] = wr
	}
	s.aimed = qp
}
