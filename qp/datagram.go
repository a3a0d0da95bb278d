package qp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// address makes the last packet of out the datagram that w asks for.
func (q *QP) address(out *link.Batch, w *abi.Send) {
	const useOwn = 1 << 31
	p := &out.Packets[len(out.Packets)-1]
	p.To, p.DestQP, p.QKey, p.SrcQP = w.To.Addr, w.To.QPN, w.To.QKey, q.num
	p.ReplyToPort = q.e.info.Addr.Port() != wire.Port
	if w.To.QKey&useOwn != 0 {
		p.QKey = q.attr.QKey
	}
}

// onDatagram takes a UD packet that was sent to the address to. One that is
// dropped leaves the receive for the next.
func (q *QP) onDatagram(from netip.AddrPort, to netip.Addr, p *wire.Packet) {
	w, length := q.receive(), abi.GRHSize+len(p.Payload)
	switch {
	case p.QKey != q.attr.QKey:
		q.e.counters.Inc(stats.DropQKey)
		return
	case w == nil:
		q.e.counters.Inc(stats.DropNoReceive)
		return
	case capacity(w.SGL) < uint64(length):
		q.e.counters.Inc(stats.DropShortReceive)
		return
	}
	if no := q.storeDatagram(w, from.Addr(), to, p); no != nil {
		q.failResponder(no, fmt.Errorf("could not take a datagram from %v: %w", from, no.cause))
		return
	}
	q.report(q.deliver(p, &abi.Completion{Length: uint32(length), From: replyAddr(from, p), FromQPN: p.SrcQP, QKey: p.QKey}))
}

func (q *QP) storeDatagram(w *abi.Recv, from, to netip.Addr, p *wire.Packet) *refusal {
	if q.watch != nil {
		if no := q.forcedRefusal(w); no != nil {
			return no
		}
	}
	header := ipHeader(from, to, p.Size())
	err := q.scatter(w.SGL, q.receivePD(), 0, header[:])
	if err == nil {
		err = q.scatter(w.SGL, q.receivePD(), abi.GRHSize, p.Payload)
	}
	if err != nil {
		return &refusal{status: abi.LocalProtection, cause: err}
	}
	return nil
}

// replyAddr returns where the answer to a datagram goes.
func replyAddr(from netip.AddrPort, p *wire.Packet) netip.AddrPort {
	if p.ReplyToPort {
		return from
	}
	return netip.AddrPortFrom(from.Addr(), wire.Port)
}

// sameFamily is needed because an IPv6 socket may report an IPv4-mapped source.
func (e *engine) sameFamily(from netip.AddrPort) bool {
	return from.Addr().Is4() == e.info.Addr.Addr().Is4()
}

// ipHeader returns what begins a received datagram: the IPv6 header, or twenty
// zeros and the IPv4 header. A UDP socket does not show the real one, so the
// traffic class and identification are 0 and the hop limit 64.
func ipHeader(src, dst netip.Addr, udpPayload int) (h [abi.GRHSize]byte) {
	const udpHeader, protoUDP, hops = 8, 17, 64
	be := binary.BigEndian
	if src.Is6() {
		h[0], h[6], h[7] = 0x60, protoUDP, hops
		be.PutUint16(h[4:], uint16(udpHeader+udpPayload))
		*(*[16]byte)(h[8:]), *(*[16]byte)(h[24:]) = src.As16(), dst.As16()
		return h
	}
	v4 := h[20:]
	v4[0], v4[6], v4[8], v4[9] = 0x45, 0x40, hops, protoUDP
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
func (e *engine) multicast(from netip.AddrPort, p *link.Packet) {
	members := e.groups[p.To]
	if len(members) == 0 {
		e.counters.Inc(stats.DropNoGroup)
	}
	for _, q := range members {
		if drop, ok := q.admits(&from, &p.Packet); ok {
			q.onDatagram(from, p.To.Addr(), &p.Packet)
		} else {
			e.counters.Inc(drop)
		}
	}
}

// SetAttached sets whether the QP gets the packets of a group that its link has
// joined.
func (q *QP) SetAttached(group netip.AddrPort, attached bool) {
	e := q.e
	e.link.Lock()
	defer e.link.Unlock()
	members := slices.DeleteFunc(e.groups[group], func(m *QP) bool { return m == q })
	if attached {
		members = append(members, q)
	}
	if e.groups[group] = members; len(members) == 0 {
		delete(e.groups, group)
	}
}
