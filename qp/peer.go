package qp

import (
	"fmt"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// A peer is a remote device as one of our addresses reaches it, and what all the QPs and MADs for it share.
type peer struct {
	dev   *Device
	path  link.Path
	users int

	window
	priorities map[wire.Priority]*window // the others, on a link that has a queue for each
	liveness
	sendErrors sendErrors

	blocks  int   // layers of the network that have no room for its packets
	blocked []*QP // those that wait for room
}

// usePeer returns the peer of a flow, which lasts until each use has left it.
func (d *Device) usePeer(flow wire.Flow) *peer {
	p := d.peers[flow]
	if p == nil {
		p = &peer{dev: d, path: link.NewPath(flow.Src, flow.Dst)}
		p.timer.Owner = p.onTimer
		p.initFor(p)
		d.peers[flow] = p
	}
	p.users++
	return p
}

func (p *peer) leave() {
	p.users--
	if p.users == 0 {
		delete(p.dev.peers, p.path.Flow)
		p.dev.timers.Stop(&p.timer)
	}
	p.schedule() // the user may have been at the front, holding up the rest
}

// sent reports whether a packet comes from p. Cards and Linux listen on the standard port and
// send from any. A device on another port is one of ours, and sends from that.
func (p *peer) sent(packet *link.Packet) bool {
	from, own := packet.Path.Src, p.path.Dst
	return from == own || own.Port() == wire.Port && from.Addr() == own.Addr()
}

// windowFor returns the one window that a socket's buffer calls for. Where priorities have queues
// of their own, each has a window too, or one that is paused would hold up the rest.
func (p *peer) windowFor(priority wire.Priority) *window {
	if priority == 0 || p.dev.link.Egress == nil {
		return &p.window
	}
	if p.priorities == nil {
		p.priorities = map[wire.Priority]*window{}
	}
	if p.priorities[priority] == nil {
		p.priorities[priority] = new(window).initFor(p)
	}
	return p.priorities[priority]
}

func (q *QP) joinPeer(path link.Path) {
	dest := &Dest{Path: path, QPN: q.attr.DestQPN}
	q.dest.Store(dest)
	q.peer = q.dev.usePeer(path.Flow)
	q.path, q.window = &dest.Path, q.peer.windowFor(path.TrafficClass.Priority())
	if path == q.peer.path {
		q.path = &q.peer.path // which is quicker to compare
	}
}

func (q *QP) leavePeer() {
	if q.peer != nil {
		q.leaveLiveness()
		q.forgetCongestion()
		q.peer.leave()
		q.window.schedule()
		q.peer, q.path, q.window, q.inWindow = nil, nil, nil, nil
	}
}

// When the network has no room for a peer's packets it keeps them, and says so. UC,
// UD and the answers to READs, which nothing else paces, then wait. RC requests and
// MADs go on: their window bounds them, and their timeouts must run.

// onBlocked has a use of p, which onUnblocked ends.
func (p *peer) onBlocked(cause error) {
	p.sendErrors.add(cause)
	p.blocks++
	if p.blocks == 1 {
		p.dev.blockedPeers++
	}
}

func (p *peer) onUnblocked() {
	defer p.leave()
	p.blocks--
	if p.blocks > 0 {
		return
	}
	p.dev.blockedPeers--
	p.dev.completions.publishAcked() // the next batch may block it again
	for _, q := range p.blocked {
		q.blockedAt, q.req.transmit.left = nil, q.req.next
		q.resp.schedule()
		q.schedule()
	}
	p.blocked = nil
}

// awaitRoom has q looked at again when p is unblocked.
func (p *peer) awaitRoom(q *QP) {
	if q.blockedAt != p {
		q.blockedAt, p.blocked = p, append(p.blocked, q)
	}
}

// awaitsRoomFor reports whether w, a UC or UD request, must wait for room, and if so
// begins that wait.
func (q *QP) awaitsRoomFor(w *Send) bool {
	if q.dev.blockedPeers == 0 {
		return false
	}
	p := q.peer
	if q.typ == UD {
		p = q.dev.peers[w.To.Path.Flow]
	}
	if p == nil || p.blocks == 0 {
		return false
	}
	p.awaitRoom(q)
	return true
}

// sendErrors is what the network has made of the packets for one peer. All its QPs and
// MADs share that, so none of them may clear it. Each keeps a mark instead, from when it
// began to wait or last heard an answer.
type sendErrors struct {
	last error
	mark sendErrorMark
}

type sendErrorMark uint32

func (s *sendErrors) add(err error) { s.last, s.mark = err, s.mark+1 }

// explain adds the last error to cause, if there has been one since the mark.
func (s *sendErrors) explain(cause error, since sendErrorMark) error {
	if s.mark == since {
		return cause
	}
	return fmt.Errorf("%w; sending to it failed: %w", cause, s.last)
}
