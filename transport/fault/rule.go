package fault

import (
	"net/netip"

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

// A Match selects packets. A field left zero matches all.
type Match struct {
	// From and To are devices, as Device.Addr gives them. Port 0 matches any
	// port, which suits Linux and cards: they send from many.
	From, To netip.AddrPort
	Kind     Kind
}

// A Kind is a set of kinds of packet.
type Kind uint16

// The kinds. Combine them with |.
const (
	Send         = Kind(wire.KindSend)
	Write        = Kind(wire.KindWrite)
	Read         = Kind(wire.KindRead) // the request
	Atomic       = Kind(wire.KindAtomic)
	Flush        = Kind(wire.KindFlush)
	ReadResponse = Kind(wire.KindReadResponse)
	AtomicAck    = Kind(wire.KindAtomicAck)
	Ack          = Kind(wire.KindAck) // NAKs too
)

// An Action is what a rule does to a packet.
type Action struct{ effect effect }

type effect uint8

const (
	pass effect = iota
	drop
	duplicate
	reorder
	corrupt
)

// Drop loses the packet.
func Drop() Action { return Action{drop} }

// Duplicate delivers the packet twice.
func Duplicate() Action { return Action{duplicate} }

// Reorder holds the packet until one to three later ones have gone by, or for
// a millisecond if they do not come.
func Reorder() Action { return Action{reorder} }

// Corrupt flips one bit of the packet after its ICRC has been computed.
func Corrupt() Action { return Action{corrupt} }

func matches(want, got netip.AddrPort) bool {
	return !want.Addr().IsValid() || want.Addr() == got.Addr() && (want.Port() == 0 || want.Port() == got.Port())
}

// acts reports whether the rule acts on a packet, given its roll of the dice.
func (h *Handle) acts(flow wire.Flow, op wire.Opcode, roll uint64) bool {
	r := &h.rule
	switch m := &r.Match; {
	case !matches(m.From, flow.Src), !matches(m.To, flow.Dst), m.Kind != 0 && m.Kind&Kind(op.Kind()) == 0:
		return false
	case h.matched.Add(1) <= int64(r.Skip):
		return false
	case r.Probability != 0 && !(float64(roll>>11)/(1<<53) < r.Probability):
		return false
	}
	return h.hit.Add(1) <= int64(r.Count) || r.Count <= 0
}

// mix folds v into the hash h, with the finalizer of SplitMix64.
func mix(h, v uint64) uint64 {
	h = h*0x9e3779b97f4a7c15 + v + 1
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
