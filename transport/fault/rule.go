package fault

import (
	"cmp"
	"net/netip"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// A Rule does something to some packets. Of those that match, it passes over
// the first Skip, then acts on each with the given probability until it has
// acted Count times.
type Rule struct {
	Match Match
	Skip  int
	// Count is unlimited if zero.
	Count int
	// Probability is a fraction: 0.1 is one packet in ten. Zero means always,
	// as does 1 or more; below zero is never.
	Probability float64
	// Do is the action. The zero Action only counts hits.
	Do Action
}

// Loss returns the rule that loses a fraction of all packets: none for 0.
func Loss(fraction float64) Rule { return Rule{Probability: cmp.Or(fraction, -1), Do: Drop()} }

// Partition returns the rule that cuts two devices off from each other. With b
// zero, it cuts a off from all.
func Partition(a, b netip.AddrPort) Rule {
	return Rule{Match: Match{From: a, To: b, BothWays: true}, Do: Drop()}
}

// OneWayPartition returns the rule that leaves only the way back.
func OneWayPartition(from, to netip.AddrPort) Rule {
	return Rule{Match: Match{From: from, To: to}, Do: Drop()}
}

// A Match selects the packets that meet all its fields. One left zero is met.
type Match struct {
	// From and To are devices, as Device.Addr gives them; To may be a multicast
	// group. Port 0 matches any port. A sender that was not opened on the
	// wrapper matches port 4791 too: Linux and cards send from many ports.
	From, To netip.AddrPort
	// BothWays lets From and To change places.
	BothWays bool
	// QPN is the QP that the packet is for, which is all that it names. So a
	// request has the responder's, and its ACK the requester's.
	QPN  uint32
	Kind Kind
	// Func is asked last. It runs with the device's lock held, for several
	// devices at once, so it must not block or call verbs. It must neither
	// change nor keep the packet's payload.
	Func func(wire.Flow, wire.Packet) bool
}

// A Kind is a set of kinds of packet.
type Kind uint32

// The kinds. Combine them with |.
const (
	Send         = Kind(wire.KindSend) // but not the connection manager's
	Write        = Kind(wire.KindWrite)
	Read         = Kind(wire.KindRead) // the request
	Atomic       = Kind(wire.KindAtomic)
	Flush        = Kind(wire.KindFlush)
	ReadResponse = Kind(wire.KindReadResponse)
	AtomicAck    = Kind(wire.KindAtomicAck)
	Ack          = Kind(wire.KindAck) // NAKs too
	Nak          = Kind(1 << 15)      // RNR too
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

	CM = REQ | MRA | REJ | REP | RTU | DREQ | DREP | SIDRReq | SIDRRep
)

func kindOf(p *wire.Packet) Kind {
	if k := mad.KindIn(p); k != 0 {
		return REQ << (k - mad.REQ)
	}
	if p.Op == wire.Ack && !p.Syndrome.IsACK() {
		return Ack | Nak
	}
	return Kind(p.Op.Kind())
}

func (m *Match) selects(flow wire.Flow, foreign bool, p *wire.Packet) bool {
	joins := func(from, to netip.AddrPort) bool {
		return is(to, flow.Dst) && (is(from, flow.Src) || foreign && from == netip.AddrPortFrom(flow.Src.Addr(), wire.Port))
	}
	switch {
	case !joins(m.From, m.To) && (!m.BothWays || !joins(m.To, m.From)):
		return false
	case m.QPN != 0 && m.QPN != p.DestQP, m.Kind != 0 && m.Kind&kindOf(p) == 0:
		return false
	}
	return m.Func == nil || m.Func(flow, *p)
}

func is(want, got netip.AddrPort) bool {
	return !want.Addr().IsValid() || want.Addr() == got.Addr() && (want.Port() == 0 || want.Port() == got.Port())
}

// acts reports whether the rule acts on a packet, given its roll of the dice.
func (h *Handle) acts(flow wire.Flow, foreign bool, p *wire.Packet, roll uint64) bool {
	switch r := &h.rule; {
	case !r.Match.selects(flow, foreign, p), h.matched.Add(1) <= int64(r.Skip):
		return false
	case r.Probability != 0 && !(fraction(roll) < r.Probability):
		return false
	default:
		return h.hit.Add(1) <= int64(r.Count) || r.Count <= 0
	}
}
