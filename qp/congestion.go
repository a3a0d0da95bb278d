package qp

import (
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A switch with a long queue marks packets. The QP that receives one, the notification point, sends
// its peer a congestion notification packet (CNP). That QP, the reaction point, lowers its rate.

const (
	cnpInterval = 50 * time.Microsecond
	cnpSize     = 16 // reserved bytes
	becn        = 0x40
	// cnpClass is DSCP 48, as on mlx5, so that CNPs do not wait in the queue that they report.
	cnpClass wire.TrafficClass = 48 << 2
	// assumedLineRate is 25 Gb/s, in bytes. It stands for that of a socket, which cannot tell.
	assumedLineRate = 25e9 / 8
)

// A notifier is the notification point of a QP that has had a marked packet.
type notifier struct {
	q       *QP
	timer   Timer
	path    link.Path
	pending bool // a CNP is owed
	nextAt  link.Instant
}

// onMarked takes note of a packet that a switch has marked. An ACK's mark says little
// of the data of the QP that sent it.
func (q *QP) onMarked(now link.Instant, p *link.Packet) {
	q.count(stats.MarkedPackets)
	if q.typ == UD || p.Op == wire.Ack {
		return
	}
	n := q.notifier
	if n == nil {
		n = &notifier{q: q}
		n.timer.Owner, q.notifier = n.onTimer, n
	}
	if n.pending {
		return
	}
	n.pending = true
	if now >= n.nextAt {
		n.onTimer(now)
	} else {
		q.dev.timers.Advance(&n.timer, n.nextAt)
	}
}

func (n *notifier) onTimer(link.Instant) { n.q.dev.notifying.Push(n) }

func (n *notifier) sendCNP(now link.Instant, out *link.Batch) {
	q := n.q
	n.pending = false
	if q.notifier != n || q.State() == Error {
		return
	}
	n.path, n.nextAt = link.Path{Flow: q.path.Flow, Marking: link.NewMarking(cnpClass, q.path.HopLimit)}, now.Add(cnpInterval)
	p := out.Add(&n.path)
	p.Op, p.Congestion, p.PKey, p.DestQP, p.Payload = wire.CNP, becn, wire.DefaultPKey, uint32(q.attr.DestQPN), out.Scratch(cnpSize)
	clear(p.Payload)
	q.counters.common[stats.SentPackets]++
	q.counters.common[stats.SentBytes] += cnpSize
	q.count(stats.CNPsSent)
}

// onCNP takes a notification, if it is from the peer of a connected QP.
func (d *Device) onCNP(now link.Instant, p *link.Packet) {
	q := d.qps[wire.QPN(p.DestQP)]
	if q == nil || q.peer == nil || q.State() == Error || !q.peer.sent(p) {
		d.counters.Inc(stats.DropCNP)
		return
	}
	q.onReceived(p)
	q.count(stats.CNPsHandled)
	if q.pacer == nil {
		q.pacer = newPacer(q)
	}
	q.pacer.cut(now)
	q.limited = true
}

// forgetCongestion is for a QP that leaves its path.
func (q *QP) forgetCongestion() {
	if q.notifier != nil {
		q.dev.timers.Stop(&q.notifier.timer)
	}
	if q.pacer != nil {
		q.dev.timers.Stop(&q.pacer.timer)
	}
	if q.paused != [2]bool{} { // its places in the link's queues do no harm
		q.paused = [2]bool{}
		q.resp.schedule() // a doorbell follows for the requester
	}
	q.notifier, q.pacer, q.limited = nil, nil, q.dev.link.Egress != nil
}
