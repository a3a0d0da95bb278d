package qp

import (
	"errors"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// engine is a device as its link sees it.
type engine struct{ *Device }

func (e engine) Receive(now link.Instant, packets []link.Packet) bool {
	const partition = 0x7fff // a limited member may talk to our full membership
	if e.link.Down() {
		e.counters.Add(stats.DropPortDown, len(packets))
		return false
	}
	e.countTraffic(stats.ReceivedPackets, stats.ReceivedBytes, packets)
	for i := range packets {
		p := &packets[i]
		e.next = nil
		if i+1 < len(packets) {
			e.next = &packets[i+1]
		}
		switch {
		case p.PKey&partition != partition:
			e.counters.Inc(stats.DropPKey)
		case p.Op == wire.CNP:
			e.onCNP(now, p)
		case p.DestQP == wire.MulticastQP:
			e.multicast(now, p)
		case len(e.groups) > 0 && p.Path.Dst.Addr().IsMulticast():
			e.counters.Inc(stats.DropUnknownQP)
		default:
			e.unicast(now, p)
		}
		if e.stores.Pending() { // and stays so only if p has failed, and its message with it
			_ = e.flushStores(p)
		}
	}
	return e.busy()
}

func (d *Device) countTraffic(number, bytes stats.Counter, packets []link.Packet) {
	d.counters.Traffic[number] += uint64(len(packets))
	d.counters.Traffic[bytes] += uint64(payloadBytes(packets))
	d.counters.Changed()
}

// flushStores completes the stores of a message up to p, unless the next packet is sure
// to go on with them.
func (d *Device) flushStores(p *link.Packet) error {
	n := d.next
	if n != nil && !p.AckReq && !p.Op.Last() && !n.Op.First() && !n.Op.Last() && n.Op.Kind() == p.Op.Kind() && n.Op.Service() == p.Op.Service() &&
		n.DestQP == p.DestQP && n.PKey == p.PKey && n.PSN == p.PSN.Add(1) && n.SamePath(p) {
		return nil
	}
	return d.stores.Flush()
}

// busy reports whether Fill has work.
func (d *Device) busy() bool {
	return d.acking.Len()|d.sending.Len()|d.replying.Len()|d.streaming.Len()|d.probing.Len()|d.notifying.Len()|d.qp1.queue.Len()|d.scheduled.Len() != 0
}

func (d *Device) unicast(now link.Instant, p *link.Packet) {
	q := d.recent
	if q == nil || q.num != wire.QPN(p.DestQP) {
		q = d.qps[wire.QPN(p.DestQP)]
		if q == nil {
			if p.DestQP == mad.QPN {
				d.qp1.receive(now, p)
			} else {
				d.counters.Inc(stats.DropUnknownQP)
			}
			return
		}
		d.recent = q
	}
	// Nearly every packet comes from the peer of a connected QP in RTS.
	if q.State() != RTS || q.peer == nil || p.Path.Src != q.peer.path.Dst || p.Op.Service() != q.service {
		if drop, ok := q.admits(p); !ok {
			q.count(drop)
			return
		}
	}
	q.onReceived(p)
	if p.Path.TrafficClass.Congested() {
		q.onMarked(now, p)
	}
	switch {
	case q.typ == UD:
		q.resp.onDatagram(p)
	case p.Op.Kind()&(wire.KindAck|wire.KindAtomicAck|wire.KindReadResponse) != 0:
		q.comp.onResponse(now, p)
	default:
		q.resp.onRequest(now, p)
	}
}

// admits reports whether q may take p, or else the reason to drop it.
func (q *QP) admits(p *link.Packet) (drop stats.Counter, ok bool) {
	switch state := q.State(); {
	case p.Op.Service() != q.service:
		return stats.DropQPType, false
	case state < RTR || state == Error:
		return stats.DropQPState, false
	case q.typ == UD:
		return stats.DropSource, sameFamily(p.Path)
	}
	return stats.DropSource, q.peer.sent(p)
}

// sameFamily is needed because an IPv6 socket may report an IPv4-mapped source.
func sameFamily(path *link.Path) bool { return path.Src.Addr().Is4() == path.Dst.Addr().Is4() }

func (e engine) Deadline() link.Instant { return e.timers.Next() }

func (e engine) Expire(now link.Instant) {
	for e.timers.Next() <= now {
		e.timers.Pop()(now)
	}
}

// Fill puts ACKs last because they are short: on UDP one can then ride as the
// final segment of the send before it.
func (e engine) Fill(now link.Instant, out *link.Batch) bool {
	if e.egress != nil {
		e.egress.beginBatch(now)
	}
	for range e.scheduled.Len() {
		q := e.scheduled.Pop()
		q.inScheduled = false
		q.proceed()
	}
	// Each kind of work leaves a share of the batch to those after it, if they wait.
	const share = link.BatchSize / 3
	for e.qp1.queue.Len() > 0 && len(out.Packets) < 2*share {
		m := e.qp1.queue.Pop()
		e.qp1.add(out, &m.path, &m.data)
	}
	for e.probing.Len() > 0 && len(out.Packets) < 2*share {
		e.probing.Pop().sendKeepAlive(out)
	}
	for e.notifying.Len() > 0 && len(out.Packets) < 2*share {
		e.notifying.Pop().sendCNP(now, out)
	}
	for e.streaming.Len() > 0 && !out.Full() && (e.sending.Len()+e.replying.Len() == 0 || len(out.Packets) < share) {
		q := e.streaming.Pop()
		q.inStreaming = false
		q.req.stream(now, out)
	}
	for e.replying.Len() > 0 && !out.Full() && (e.sending.Len() == 0 || len(out.Packets) < 2*share) {
		q := e.replying.Pop()
		q.inReplying = false
		q.resp.sendReplies(now, out)
	}
	for e.sending.Len() > 0 && !out.Full() {
		w := e.sending.Pop()
		w.inSending = false
		w.serve(now, out)
	}
	// ACKs may overfill the batch, so that no bulk sender starves them.
	for n := 0; n < link.BatchSize && e.acking.Len() > 0; n++ {
		q := e.acking.Pop()
		q.inAcking = false
		q.resp.sendAck(out)
	}
	if n := len(out.Packets); e.link.Down() {
		e.counters.Add(stats.DropPortDown, n)
		out.Reset()
	} else if n > 0 {
		e.countTraffic(stats.SentPackets, stats.SentBytes, out.Packets)
	}
	return e.busy()
}

func (e engine) Sent() {
	if e.withheld.acked {
		e.withheld.publishAcked()
	}
	if e.egress != nil {
		e.egress.endBatch(e.Device)
	}
}

func (e engine) Notify(now link.Instant, n link.Notice) {
	switch p := e.peers[n.Flow]; {
	case n.Kind == link.Blocked:
		e.usePeer(n.Flow).onBlocked(n.Err)
	case n.Kind == link.Unblocked:
		p.onUnblocked()
	case n.Kind == link.ICMP && p != nil:
		p.onICMP(now, n.Quote, n.Err)
	case n.Kind == link.SendFailed && p != nil && n.Probe && p.sendErrors.last != nil && errors.Is(p.sendErrors.last, errors.Unwrap(n.Err)):
		p.sendErrors.add(p.sendErrors.last) // that of a request says more
	case n.Kind == link.SendFailed && p != nil:
		p.sendErrors.add(n.Err)
	case n.Kind == link.SendFailed:
		e.datagramError = n
	}
}
