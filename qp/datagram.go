package qp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// address makes p a datagram for to, from the QP with the given number and Q_Key.
func (d *Device) address(p *link.Packet, to *Dest, from wire.QPN, ownQKey wire.QKey) {
	const useOwn = 1 << 31
	p.Path, p.DestQP, p.QKey, p.SrcQP = &to.Path, uint32(to.QPN), uint32(to.QKey), uint32(from)
	p.ReplyToPort = d.link.Addr.Port() != wire.Port
	if to.QKey&useOwn != 0 {
		p.QKey = uint32(ownQKey)
	}
}

// onDatagram takes a UD packet. One that is dropped leaves the receive for the next.
func (r *responder) onDatagram(p *link.Packet) {
	q, w, length := r.q, r.receive(), GRHSize+len(p.Payload)
	switch {
	case wire.QKey(p.QKey) != q.attr.QKey:
		q.count(stats.DropQKey)
	case w == nil:
		q.count(stats.DropNoReceive)
	case w.SGL.Len() < uint64(length):
		q.count(stats.DropShortReceive)
	default:
		if n := r.storeDatagram(w, p); n != nil {
			n.cause = fmt.Errorf("could not take a datagram from %v: %w", p.Path.Src, n.cause)
			q.failResponder(n)
			return
		}
		c, err := r.deliver(p, uint32(length))
		c.From, c.FromQPN, c.QKey = replyAddr(p), wire.QPN(p.SrcQP), wire.QKey(p.QKey)
		q.checkOverrun(err)
	}
}

func (r *responder) storeDatagram(w *Recv, p *link.Packet) *nak {
	q, keys := r.q, &r.q.receives().keys
	if q.observer != nil {
		if n := r.forcedNAK(); n != nil {
			return n
		}
	}
	q.dev.grh = ipHeader(p.Path, p.Size())
	err := q.store(p, keys, w.SGL, 0, q.dev.grh[:])
	if err == nil {
		err = q.store(p, keys, w.SGL, GRHSize, p.Payload)
	}
	if err != nil {
		return &nak{status: cq.LocalProtection, cause: err}
	}
	return nil
}

// replyAddr returns where the answer to a datagram goes.
func replyAddr(p *link.Packet) netip.AddrPort {
	if p.ReplyToPort {
		return p.Path.Src
	}
	return netip.AddrPortFrom(p.Path.Src.Addr(), wire.Port)
}

// ipHeader returns what begins a received datagram: the IPv6 header, or twenty zeros and
// the IPv4 header. A UDP socket does not show the real one, so the identification is 0.
func ipHeader(path *link.Path, udpPayload int) (h [GRHSize]byte) {
	const udpHeader, protoUDP = 8, 17
	be, src, dst := binary.BigEndian, path.Src.Addr(), path.Dst.Addr()
	if src.Is6() {
		be.PutUint16(h[:], 6<<12|uint16(path.TrafficClass)<<4)
		be.PutUint16(h[4:], uint16(udpHeader+udpPayload))
		h[6], h[7] = protoUDP, path.Hops()
		*(*[16]byte)(h[8:]), *(*[16]byte)(h[24:]) = src.As16(), dst.As16()
		return h
	}
	v4 := h[20:]
	v4[0], v4[1], v4[6], v4[8], v4[9] = 0x45, byte(path.TrafficClass), 0x40, path.Hops(), protoUDP
	be.PutUint16(v4[2:], uint16(len(v4)+udpHeader+udpPayload))
	*(*[4]byte)(v4[12:]), *(*[4]byte)(v4[16:]) = src.As4(), dst.As4()
	var sum uint32
	for i := 0; i < len(v4); i += 2 {
		sum += uint32(be.Uint16(v4[i:]))
	}
	sum = sum&0xffff + sum>>16
	be.PutUint16(v4[10:], ^uint16(sum+sum>>16))
	return h
}

// multicast gives a copy of p to each QP attached to its group.
func (d *Device) multicast(p *link.Packet) {
	members := d.groups[p.Path.Dst]
	if len(members) == 0 {
		d.counters.Inc(stats.DropNoGroup)
	}
	for _, q := range members {
		q.offer(p)
	}
}

// SetAttached sets whether the QP gets the packets of a group that its link has
// joined.
func (q *QP) SetAttached(group netip.AddrPort, attached bool) {
	d := q.dev
	d.link.Lock()
	defer d.link.Unlock()
	members := slices.DeleteFunc(d.groups[group], func(m *QP) bool { return m == q })
	if attached {
		members = append(members, q)
	}
	d.groups[group] = members
	if len(members) == 0 {
		delete(d.groups, group)
	}
}
