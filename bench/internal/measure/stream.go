package measure

import (
	"cmp"

	"github.com/goroce/goroce/verbs"
)

// stream is send_bw, write_bw or read_bw.
func stream(e *env, op verbs.Op) Result {
	w := newWindow(e.Spec)
	n := w.needs(e, op)
	d := connectDevice(e, n)
	if n.recvDepth > 0 {
		return receive(d, w, n.recvDepth)
	}
	return e.measure(work{run: newStreamer(d, op, w).run})
}

func writePoll(e *env) Result {
	w := newWindow(e.Spec)
	w.chains, w.bursts = 1, 1
	d := connectDevice(e, w.needs(e, verbs.OpWrite))
	s := newStreamer(d, verbs.OpWrite, w)
	// On the fabric, a reading of the clock for each small WRITE would be a tenth of the result.
	perCount := len(d.qps) * min(max(64<<10/w.size/len(d.qps), 1), 32)
	return e.measure(work{run: inBatches(perCount, func() error {
		for range perCount {
			s.post(d.turn)
			d.nextQP()
			d.await()
		}
		return e.err
	})})
}

// A streamer posts the requests of a stream.
type streamer struct {
	*device
	window window
	op     verbs.Op
	wrs    []verbs.SendWR // one chain, whose requests share sgl
	sgl    []verbs.SGE
	aimed  int // the QP that wrs are made out for, or -1
}

func newStreamer(d *device, op verbs.Op, w window) *streamer {
	return &streamer{device: d, window: w, op: op, wrs: make([]verbs.SendWR, w.chain), sgl: make([]verbs.SGE, 1), aimed: -1}
}

// run fills the window, and then answers each completion with a burst on its
// QP. Every QP gets one burst however short the round, so that all of the
// destination is written.
func (s *streamer) run(m *meter) error {
	outstanding, more := 0, true
	for pass := 0; pass < s.window.bursts && more; pass++ {
		for qp := range s.qps {
			s.post(qp)
		}
		outstanding += len(s.qps)
		more = m.count(0)
	}
	for outstanding > 0 && s.err == nil {
		wcs := s.await()
		if !m.count(len(wcs) * s.window.burst()) {
			outstanding -= len(wcs)
			continue
		}
		for i := range wcs {
			m.shares[wcs[i].ID] += uint64(s.window.burst())
			s.post(int(wcs[i].ID))
		}
	}
	return s.err
}

// post posts one burst on the QP with that index.
func (s *streamer) post(qp int) {
	if qp != s.aimed {
		s.aim(qp)
	}
	last := &s.wrs[len(s.wrs)-1]
	last.Flags = 0
	for left := s.window.chains; left > 0 && s.err == nil; left-- {
		if left == 1 {
			last.Flags = verbs.SendSignaled
		}
		s.err = s.qps[qp].PostSend(s.wrs...)
	}
}

func (s *streamer) aim(qp int) {
	local, remote := s.srcMR, s.peerDst
	if s.op == verbs.OpRead {
		local, remote = s.dstMR, s.peerSrc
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

// receive is the server of send_bw. It keeps its receive queues full.
func receive(d *device, w window, depth int) Result {
	wrs, sgl := make([]verbs.RecvWR, depth), make([]verbs.SGE, 1)
	post := func(qp, n int) error {
		sgl[0] = d.dstMR.SGE(w.offset(qp), w.size)
		for i := range n {
			wrs[i] = verbs.RecvWR{ID: uint64(qp), SGL: sgl}
		}
		return d.qps[qp].PostRecv(wrs[:n]...)
	}
	for qp := range d.qps {
		d.record(post(qp, depth))
	}
	// A step empties the CQ, and replaces each run of one QP's receives in one call.
	step := func() error {
		for {
			wcs, err := d.poll()
			d.received += uint64(len(wcs))
			for first, i := 0, 0; i < len(wcs) && err == nil; i++ {
				err = checkLength(&wcs[i], uint32(w.size))
				if endsRun := i+1 == len(wcs) || wcs[i+1].ID != wcs[i].ID; endsRun && err == nil {
					err, first = post(int(wcs[i].ID), i+1-first), i+1
				}
			}
			if err != nil || len(wcs) < len(d.wcs) {
				return err
			}
		}
	}
	// A SEND that has completed has been received, and going through the device first
	// waits out the batch that sent the last ACK.
	verify := func(ops uint64) error {
		dataErr := d.check(ops)
		return cmp.Or(step(), d.checkReceived(ops), dataErr)
	}
	return d.measure(work{step: step, verify: verify})
}
