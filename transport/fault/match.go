package fault

import (
	"net/netip"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// A Match selects the packets that meet all its fields. One left zero is met.
type Match struct {
	// From and To are devices, as Device.Addr gives them; To may be a multicast
	// group. Port 0 matches any port. A sender that was not opened on the
	// wrapper matches port 4791 too: Linux and cards send from many ports.
	From, To netip.AddrPort
	// BothWays lets From and To change places.
	BothWays bool
	// DestQP is the number of the QP that the packet is for: a packet does not name
	// its sender's. So a request has the responder's, and its ACK the requester's,
	// whatever BothWays says. To match what a connected QP sends, give its peer's.
	DestQP uint32
	// Kind is met by a packet of any kind in the set.
	Kind Kind
	// Func is asked last, about the packets that meet the rest. It runs with a
	// device's lock held, for several devices at once, so it must not block or call
	// verbs. It must neither change nor keep the packet's payload.
	Func func(wire.Flow, wire.Packet) bool
}

// A Kind is a set of kinds of packet.
type Kind uint32

// The kinds. Combine them with |. ^CM is all but the connection manager's messages.
const (
	Send         = Kind(wire.KindSend) // but not the connection manager's
	Write        = Kind(wire.KindWrite)
	Read         = Kind(wire.KindRead)   // the request
	Atomic       = Kind(wire.KindAtomic) // an atomic write too
	Flush        = Kind(wire.KindFlush)
	ReadResponse = Kind(wire.KindReadResponse)
	AtomicAck    = Kind(wire.KindAtomicAck)
	Ack          = Kind(wire.KindAck) // NAKs too
	CNP          = Kind(wire.KindCNP)
	Nak          = Kind(1 << 15) // RNR too
)

// The messages of the connection manager.
const (
	REQ Kind = 1 << (16 + iota)
	MRA
	REJ
	REP
	RTU
	DREQ
	DREP
	SIDRReq
	SIDRRep

	// PeerProbe is the question whether a device is still there, and its answer.
	PeerProbe

	// CM is any of them, and any that a later release may add.
	CM Kind = 0xffff << 16
)

const known = Send | Write | Read | Atomic | Flush | ReadResponse | AtomicAck | Ack | Nak | CNP | (PeerProbe<<1 - REQ)

func kindOf(p *wire.Packet) Kind {
	if k := mad.KindIn(p); k != 0 {
		return REQ << (k - mad.REQ)
	}
	if mad.IsProbe(p) {
		return PeerProbe
	}
	if p.Op == wire.Ack && !p.Syndrome.IsACK() {
		return Ack | Nak
	}
	return Kind(p.Op.Kind())
}

// selectsFlow tests the addresses, and selectsPacket the other fields.
func (m *Match) selectsFlow(flow wire.Flow, foreign bool) bool {
	joins := func(from, to netip.AddrPort) bool {
		return is(to, flow.Dst) && (is(from, flow.Src) || foreign && from == netip.AddrPortFrom(flow.Src.Addr(), wire.Port))
	}
	return joins(m.From, m.To) || m.BothWays && joins(m.To, m.From)
}

func (m *Match) selectsPacket(flow *wire.Flow, p *wire.Packet) bool {
	if m.DestQP != 0 && m.DestQP != p.DestQP || m.Kind != 0 && m.Kind&kindOf(p) == 0 {
		return false
	}
	return m.Func == nil || m.Func(*flow, *p)
}

func is(want, got netip.AddrPort) bool {
	return !want.Addr().IsValid() || want.Addr() == got.Addr() && (want.Port() == 0 || want.Port() == got.Port())
}
