package link

import (
	"errors"

	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A Packet is a decoded packet on its way through a link.
type Packet struct {
	wire.Packet
	// Path is borrowed, as the payload is.
	Path *Path
	// Damage, if not zero, picks a bit that flips once the ICRC is computed.
	Damage uint32
	// Copy marks the extra that a fault has made of a packet.
	Copy bool
}

// SamePath reports whether two packets go the same way.
func (p *Packet) SamePath(other *Packet) bool { return p.Path == other.Path || *p.Path == *other.Path }

// OnePath reports whether the packets all borrow one path, and none is damaged, as is usual.
func OnePath(packets []Packet) bool {
	for i := range packets {
		if packets[i].Path != packets[0].Path || packets[i].Damage != 0 {
			return false
		}
	}
	return true
}

// FrameSize returns the bytes' worth of time for which p takes an Ethernet link.
func (p *Packet) FrameSize() int {
	const ethernet, ipv4, ipv6, udp = 8 + 14 + 4 + 12, 20, 40, 8 // with the preamble, checksum and gap
	if p.Path.Dst.Addr().Is4() {
		return ethernet + ipv4 + udp + p.Size()
	}
	return ethernet + ipv6 + udp + p.Size()
}

// Detach gives p copies of what it has borrowed. It fails if the program has unmapped
// the payload meanwhile.
func (p *Packet) Detach() error {
	path, borrowed := *p.Path, p.Payload
	p.Path, p.Payload = &path, make([]byte, len(borrowed))
	return guard.Copy(p.Payload, borrowed)
}

// Seal finishes b, the encoding of p, for the wire.
func (p *Packet) Seal(b []byte, flow wire.Flow, id uint16) {
	flow.Seal(b, id)
	p.damage(b)
}

// Reseal is Seal for an encoding that was sealed as a segment, and goes on its own.
func (p *Packet) Reseal(b []byte) {
	p.damage(b) // undoes it
	p.Seal(b, p.Path.Flow, 0)
}

func (p *Packet) damage(b []byte) {
	if p.Damage != 0 {
		bit := int(p.Damage % uint32(8*len(b)))
		b[bit/8] ^= 1 << (bit % 8)
	}
}

// Decode sets p from a datagram that arrived on path. If the datagram is bad,
// Decode counts the drop and returns false. guess is its likely IPv4 ID.
func (p *Packet) Decode(b []byte, path *Path, guess uint16, counters *stats.Set) bool {
	const shortest = 16
	switch _, ok := path.Verify(b, guess); {
	case ok:
		return p.DecodeUnsealed(b, path, counters)
	case len(b) >= shortest && len(b) <= wire.MaxSize && len(b)%4 == 0:
		counters.Inc(stats.DropICRC)
	default:
		counters.Inc(stats.DropLength)
	}
	return false
}

// DecodeUnsealed is Decode for a network that cannot damage a packet, and leaves the ICRC zero.
func (p *Packet) DecodeUnsealed(b []byte, path *Path, counters *stats.Set) bool {
	switch err := p.Parse(b); {
	case err == nil:
		p.Path = path
		return true
	case errors.Is(err, wire.ErrVersion):
		counters.Inc(stats.DropVersion)
	case errors.Is(err, wire.ErrOpcode):
		counters.Inc(stats.DropOpcode)
	default:
		counters.Inc(stats.DropLength)
	}
	return false
}

// Transcode makes of a damaged packet what a socket would have delivered, for
// paths on which packets are never encoded. It reports whether p survived.
func (p *Packet) Transcode(counters *stats.Set) bool {
	var b []byte
	if guard.Do(func() { b = p.Append(nil) }) != nil {
		return false
	}
	p.Seal(b, p.Path.Flow, 0)
	p.Damage = 0
	return p.Decode(b, p.Path, 0, counters)
}
