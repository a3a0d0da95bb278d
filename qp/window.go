package qp

import (
	"time"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

var (
	fullPacket = link.Cost(1, wire.MaxPayload)
	// firstWindow fits the receive buffer that Linux gives by default.
	firstWindow = 32 * fullPacket
	// Loss that the peer reports leaves more of the window than silence does:
	// it shows that packets still get through.
	floorAfterNAK     = 12 * fullPacket
	floorAfterSilence = 4 * fullPacket
)

const (
	firstProbeDelay = 10 * time.Millisecond
	// shortestProbeDelay outlasts the wait for an ACK that was not asked for.
	shortestProbeDelay = 3 * time.Millisecond
	// For lossyFor after a NAK, silence is likelier a lost NAK or resend than a pause, and an ACK
	// that was asked for is awaited only for shortestWhenLossy.
	lossyFor, shortestWhenLossy = 20 * time.Millisecond, 100 * time.Microsecond
)

// A window bounds what is in flight to a peer, in the units of link.Cost. A socket drops in
// silence what its buffer cannot take, so all QPs to one peer share it, and take turns.
type window struct {
	peer *peer
	size int
	// QPs that retry after silence or RNR wait in a queue of their own, with a quarter of
	// the size. Many may be talking to QPs that are gone, and would crowd out the rest.
	regular, retrying windowQueue
	mads              madQueue
	inSending         bool // it is on its device's list

	heard      bool         // the peer has answered since the window last shrank
	shrunk     link.Instant // when that was
	lossyUntil link.Instant

	rtt, rttVar time.Duration // smoothed; zero before the first sample
	minRTT      time.Duration
	// pathSize is twice the product of the path's bandwidth and delay, as last measured. While the
	// window is what limits the bandwidth, that is twice the window.
	pathSize int
	peak     int // the most in flight since then
}

func (w *window) initFor(p *peer) *window {
	w.peer, w.size, w.regular.window, w.retrying.window = p, min(firstWindow, p.dev.link.Window), w, w
	return w
}

// A windowQueue is QPs that wait for a turn, and what their turns have in flight.
type windowQueue struct {
	window   *window
	waiting  fifo.Queue[*QP]
	inFlight int // a READ counts as its response
}

// A windowShare is what one QP has in flight.
type windowShare struct {
	cost int
	in   *windowQueue
}

// charge adds cost to the share, all of which then counts in the given queue.
func (s *windowShare) charge(in *windowQueue, cost int) {
	if s.in != in {
		cost += s.cost
		s.releaseAll()
		s.in = in
	}
	s.cost += cost
	in.inFlight += cost
}

// release takes cost, at most all of it, off the share.
func (s *windowShare) release(cost int) {
	cost = min(cost, s.cost)
	if cost > 0 {
		s.cost -= cost
		s.in.inFlight -= cost
		s.in.window.schedule()
	}
}

func (s *windowShare) releaseAll() { s.release(s.cost) }

// enqueue gives an RC QP with something to send its place.
func (w *window) enqueue(q *QP) {
	q.inWindow = &w.regular
	if q.comp.oneAtATime {
		q.inWindow = &w.retrying
	}
	q.inWindow.waiting.Push(q)
	w.schedule()
}

// schedule has the window served if anything waits for it.
func (w *window) schedule() {
	if !w.inSending && w.waiting() != 0 {
		w.inSending = true
		w.peer.dev.sending.Push(w)
	}
}

// waiting is zero if nothing does.
func (w *window) waiting() int {
	return w.regular.waiting.Len() | w.retrying.waiting.Len() | w.mads.waiting()
}

// serve gives one QP a turn. When none can have one, whatever frees some of the
// window schedules it again.
func (w *window) serve(out *link.Batch) {
	if w.mads.waiting() > 0 && w.peer.serveMADs(w.peer.dev.now(), out) ||
		w.retrying.waiting.Len() > 0 && w.serveQueue(out, &w.retrying, w.size/4) ||
		w.regular.waiting.Len() > 0 && w.serveQueue(out, &w.regular, w.size) {
		w.schedule()
	}
}

// serveQueue reports whether the queue has moved. If there is no room for the QP at the
// front, everyone waits, so that small messages cannot starve large ones.
func (w *window) serveQueue(out *link.Batch, in *windowQueue, size int) bool {
	q := in.waiting.Front()
	ready := q.inWindow == in && q.req.sendable()
	if ready && !in.hasRoom(size) && size-in.inFlight < q.req.worthSending() {
		return false
	}
	in.waiting.Pop()
	if q.inWindow == in {
		q.inWindow = nil
	}
	if ready {
		w.serveQP(q, out, in, size)
	}
	return true
}

// hasRoom reports whether any QP could have a turn. None waits for more than a chunk of a READ, or a quantum.
func (in *windowQueue) hasRoom(size int) bool {
	return in.inFlight == 0 || size-in.inFlight >= max(firstWindow, in.window.quantum())
}

// serveQP gives a turn to a QP that has something to send.
func (w *window) serveQP(q *QP, out *link.Batch, in *windowQueue, size int) {
	budget := min(w.quantum(), size-in.inFlight)
	if q.limited {
		packets := q.allowance(asRequester, q.path, link.BatchSize)
		if packets == 0 {
			return
		}
		budget = min(budget, packets*link.Cost(1, int(q.mtu())))
	}
	q.req.send(out, in, budget)
	w.peak = max(w.peak, w.regular.inFlight)
}

// quantum is the most that one turn sends. Each turn asks for an ACK, so three
// to a window keep it from draining. A small window has two, which better fill a segmented send.
func (w *window) quantum() int { return max(w.size/3, min(w.size/2, 15*fullPacket)) }

// grow widens the window by two full packets for each window acknowledged, or by a 64th if that is
// more and the path takes it.
func (w *window) grow(acked int) {
	if most := max(w.peer.dev.link.Window, w.pathSize); w.size < most {
		step := 1 + int(int64(acked)*int64(2*fullPacket)/int64(w.size))
		w.size = min(most, w.size+max(step, min(w.pathSize-w.size, acked/64)))
	}
}

// shrink takes a quarter off the window, once for all the losses of a round
// trip. A peer that says nothing at all is gone or paused, not congested.
func (w *window) shrink(now link.Instant, floor int) {
	if w.heard && w.size > floor && now.Sub(w.shrunk) >= w.rtt {
		w.size, w.shrunk, w.heard = max(floor, w.size-w.size/4), now, false
	}
}

// measure takes a round-trip sample, with the gains of TCP's estimator.
func (w *window) measure(sample time.Duration) {
	sample = max(sample, 1)
	if w.rtt == 0 || sample < w.minRTT {
		w.minRTT = sample
	}
	if w.minRTT > 1 { // else the network takes no time
		product := float64(w.peak) * float64(w.minRTT) / float64(sample)
		w.pathSize = int(min(2*product, float64(w.peer.dev.link.LongWindow)))
	}
	w.peak = w.regular.inFlight
	if w.shrunk == 0 { // until the first loss, it may double in a round trip
		w.size = max(w.size, w.pathSize)
	}
	if w.rtt == 0 {
		w.rtt, w.rttVar = sample, sample/2
		return
	}
	w.rttVar += ((sample - w.rtt).Abs() - w.rttVar) / 4
	w.rtt += (sample - w.rtt) / 8
}

// probeDelay is the silence after which a packet is probably lost.
func (w *window) probeDelay(now link.Instant, asked bool) time.Duration {
	if w.rtt == 0 {
		return firstProbeDelay
	}
	shortest := shortestProbeDelay
	if asked && now < w.lossyUntil {
		shortest = shortestWhenLossy
	}
	return max(shortest, 2*w.rtt, w.rtt+4*w.rttVar)
}
