package qp

import (
	"container/list"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// Two things prove that a peer is gone, long before any timeout does: its host says
// by ICMP that the port is closed, or the device now at its address says that it never
// issued the peer's QPN. One probe for all the QPs to a peer draws either. Mere silence
// is judged by a request's timeout, or else in keepalive.go and linger.go.

const (
	localProbePeriod  = time.Second // for a peer on this host, or one that owes an answer
	remoteProbePeriod = 5 * time.Second
	shortestProbeGap  = 10 * time.Millisecond
)

// liveness is what a device knows of whether a peer is still there.
type liveness struct {
	dependents list.List // of *QP: those that fail when it is gone, the next to ask about first
	watchers   int       // dependents that want it probed while they are idle

	timer                Timer
	tid                  uint64
	probeAt              link.Instant // zero for none
	probedAt, answeredAt link.Instant
	unanswered           uint8 // probes in a row
	everAnswered         bool

	// An ICMP error counts only if it quotes one of these. The segments of one
	// send draw one error, which quotes the first.
	lastRequest packetID
	recentMADs  [8]packetID // newest first
	closed      error       // it has done so
}

type packetID struct {
	destQP uint32 // never zero
	psn    wire.PSN
}

func identify(p *wire.Packet) packetID { return packetID{p.DestQP, p.PSN} }

// qpLiveness is a QP's part in its peer's liveness.
type qpLiveness struct {
	place     *list.Element
	watching  bool
	keepAlive *keepAlive // from Established until Release, or nil
}

// updateLiveness runs after each change of a QP's state. One that keeps exact timeouts, or has
// no connection, is not concerned with its peer's end.
func (q *QP) updateLiveness() {
	switch p := q.peer; {
	case p == nil || q.State() == Error || !q.comp.probesForLoss() && q.conn == nil:
		q.leaveLiveness()
	case q.liveness.place == nil:
		q.liveness.place = p.dependents.PushBack(q)
		if q.conn == nil && q.dev.link.OnHost(p.path.Dst) && q.dev.link.Neighbor(p.path.Dst) == nil {
			q.watchPeer()
		}
	}
}

func (q *QP) leaveLiveness() {
	l := &q.liveness
	if l.place != nil {
		q.peer.dependents.Remove(l.place)
	}
	if l.watching {
		q.peer.watchers--
	}
	l.place, l.watching = nil, false
}

// watchPeer has the peer probed every few seconds, once for all the QPs that ask.
func (q *QP) watchPeer() {
	if q.liveness.watching {
		return
	}
	p, now := q.peer, q.dev.link.Now()
	q.liveness.watching = true
	p.watchers++
	if p.watchers == 1 {
		p.answeredAt = now
		p.probeBy(now.Add(p.probePeriod()))
	}
	if q.typ == UC && !p.everAnswered { // whose silence counts only if it can answer
		p.probeSoon(now)
	}
}

func (p *peer) probePeriod() time.Duration {
	if p.dev.link.OnHost(p.path.Dst) {
		return localProbePeriod
	}
	return remoteProbePeriod
}

// suspectPeer follows a resend that has gone unanswered too.
func (q *QP) suspectPeer(now link.Instant) {
	p := q.peer
	if q.liveness.place == nil {
		return
	}
	if q.dev.link.Neighbor(p.path.Dst) == nil || q.respondersCause() != nil {
		p.dependents.MoveToFront(q.liveness.place)
		p.probeSoon(now)
	}
}

// probeSoon backs off, so that what one probe draws can come back before the next.
func (p *peer) probeSoon(now link.Instant) {
	p.probeBy(max(now, p.probedAt.Add(shortestProbeGap<<p.unanswered)))
}

func (p *peer) probeBy(at link.Instant) {
	if p.probeAt == 0 || at < p.probeAt {
		p.probeAt = at
	}
	p.dev.timers.Advance(&p.timer, p.probeAt)
}

func (p *peer) onTimer(now link.Instant) {
	if p.closed != nil {
		p.onClosed(now)
	}
	switch {
	case p.probeAt == 0, p.dependents.Len()+p.mads.posted.Len() == 0:
		p.probeAt = 0
	case now < p.probeAt:
		p.probeBy(p.probeAt)
	default:
		p.probe(now)
	}
}

func (p *peer) probe(now link.Instant) {
	if p.tid == 0 {
		p.tid = p.dev.qp1.rand.Uint64() | 1
	}
	m := mad.Probe{TID: p.tid}
	for i, q := range p.nextDependents() {
		m.QPNs[i] = q.attr.DestQPN
	}
	p.dev.counters.Inc(stats.PeerProbes)
	p.unanswered = min(p.unanswered+1, 6)
	p.dev.sendProbe(p.path.Flow, &m)
	p.probedAt, p.probeAt = now, 0
	if p.watchers > 0 {
		p.probeBy(now.Add(localProbePeriod))
	}
}

func (d *Device) sendProbe(flow wire.Flow, m *mad.Probe) {
	var data [mad.Size]byte
	m.Encode(&data)
	d.qp1.Send(flow, 0, &data) // as good as lost in a flood
}

// nextDependents returns those that a probe has room to ask about.
func (p *peer) nextDependents() (qps []*QP) {
	for e := p.dependents.Front(); e != nil && len(qps) < mad.ProbeQPNs; e = e.Next() {
		qps = append(qps, e.Value.(*QP))
	}
	return qps
}

// onProbe takes a probe or its answer.
func (d *Device) onProbe(now link.Instant, back wire.Flow, m mad.Probe) {
	switch p := d.peers[back]; {
	case !m.Answer:
		for i, qpn := range m.QPNs {
			if d.qpns.issued(qpn) {
				m.QPNs[i] = 0
			}
		}
		m.Answer = true
		d.sendProbe(back, &m)
	case p == nil || p.tid == 0 || p.tid != m.TID:
		d.counters.Inc(stats.DropMADUnexpected)
	default:
		p.onProbeAnswer(now, m.QPNs[:])
	}
}

func (p *peer) onProbeAnswer(now link.Instant, neverIssued []wire.QPN) {
	p.answeredAt, p.everAnswered, p.unanswered = now, true, 0
	if p.watchers > 0 && p.probeAt == p.probedAt.Add(localProbePeriod) {
		p.probeAt = p.probedAt.Add(p.probePeriod())
	}
	for _, q := range p.nextDependents() {
		if slices.Contains(neverIssued, q.attr.DestQPN) {
			q.losePeer(errs.PeerGone.Errorf("the device at %v has never had QP %v: it has restarted, or the number is wrong", p.path.Dst, q.attr.DestQPN))
			p.probeBy(now) // about the rest
		} else {
			p.dependents.MoveToBack(q.liveness.place)
		}
	}
}

func (p *peer) onICMP(now link.Instant, quote []byte, err error) {
	const bthSize, low24 = 12, 1<<24 - 1
	var id packetID
	if len(quote) >= bthSize {
		id = packetID{binary.BigEndian.Uint32(quote[4:]) & low24, wire.NewPSN(binary.BigEndian.Uint32(quote[8:]))}
	}
	ours := id.destQP != 0 && (id == p.lastRequest || slices.Contains(p.recentMADs[:], id))
	closed := errors.Is(err, syscall.ECONNREFUSED)
	switch {
	case ours && closed:
		// The socket is read dry before a timer expires, so the peer's last packets come first.
		p.closed = fmt.Errorf("no device is open at %v: %w", p.path.Dst, err)
		p.dev.timers.Advance(&p.timer, now)
	case ours:
		p.sendErrors.add(err)
	case closed:
		p.probeSoon(now)
	}
}

func (p *peer) onClosed(now link.Instant) {
	cause := p.closed
	p.closed, p.lastRequest = nil, packetID{}
	clear(p.recentMADs[:])
	// This must not match ECONNREFUSED, which tells a caller that nothing was delivered.
	gone := fmt.Errorf("%w: %s", errs.PeerGone, cause.Error())
	for p.dependents.Len() > 0 {
		p.dependents.Front().Value.(*QP).losePeer(gone)
	}
	for p.mads.posted.Len() > 0 {
		r := p.mads.posted.Front().Value.(*MADRequest)
		r.Withdraw()
		r.OnClosedPort(now, cause)
	}
}

// losePeer fails a dependent QP, as its timeout would have done.
func (q *QP) losePeer(cause error) {
	if q.comp.outstanding() {
		q.failRequest(cq.RetryExceeded, q.withPeersCause(cause))
		return
	}
	if q.conn == nil && q.srq == nil && !q.rq.pending() && !q.sq.pending() {
		q.raise(QPFatal, cause) // nothing else would tell the program
	}
	q.fail(cause)
}
