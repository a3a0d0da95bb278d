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

const (
	// A stream's window is windowBytes, within these numbers of messages.
	windowBytes          = 8 * MiB
	minWindow, maxWindow = 4, 256
	// burstsPerWindow keeps three quarters of the window busy while the
	// completion of the first is handled.
	burstsPerWindow = 4
	// QPs share buffers that would together be larger than footprint.
	footprint = MiB
	// Every QP has a turn in every round, so a message on each should take a
	// fraction of one.
	passBytes = 256 * MiB
)

// FitSize halves size until a chain on each of the QPs fits a fraction of a round.
func FitSize(size Size, qps, chain int) Size {
	for size > 64 && float64(size)*float64(qps)*float64(chain) > float64(passBytes) {
		size /= 2
	}
	return size
}

// A window is how a stream divides its outstanding requests and its memory
// among the QPs. Both ends derive the same one from the spec.
//
// Requests are posted in bursts: some chains on one QP, of which only the very
// last request is signalled.
type window struct {
	size   int // bytes in a message
	chain  int // requests in a chain
	chains int // in a burst
	bursts int // outstanding on each QP
	slots  int // buffers of one message each
}

func newWindow(s Spec) window {
	messages := int(min(max(windowBytes/s.Size, minWindow), maxWindow))
	chainsPerQP := max(messages/(s.QPs*s.Chain), 1)
	bursts := min((burstsPerWindow+s.QPs-1)/s.QPs, max(chainsPerQP, 2))
	return window{
		size: int(s.Size), chain: s.Chain, chains: max(chainsPerQP/bursts, 1), bursts: bursts,
		slots: min(max(int(footprint/s.Size), 1), s.QPs),
	}
}

// burst returns the number of requests in a burst.
func (w window) burst() int { return w.chains * w.chain }

// depth returns the most requests outstanding on a QP.
func (w window) depth() int { return w.bursts * w.burst() }

// bytes returns the size of the source, and of the destination.
func (w window) bytes() int { return w.slots * w.size }

// offset returns where the messages of a QP lie in both.
func (w window) offset(qp int) int { return qp % w.slots * w.size }

// leastReceives, over all QPs, lets the receiver fall behind its device for a
// moment without the sender being told that it is not ready.
const leastReceives = 1024

// needs returns those of e's end of a stream of op.
func (w window) needs(e *env, op verbs.Op) (n needs) {
	if isSource := e.isServer == (op == verbs.OpRead); isSource {
		n.src = w.bytes()
	} else {
		n.dst = w.bytes()
	}
	if !e.isServer {
		n.sendDepth, n.signalled = w.depth(), w.bursts
	} else if op == verbs.OpSend {
		n.recvDepth = max(2*w.depth(), leastReceives/e.Spec.QPs)
	}
	return n
}
