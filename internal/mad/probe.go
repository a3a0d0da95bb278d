package mad

import (
	"encoding/binary"

	"github.com/goroce/goroce/transport/wire"
)

// A Probe asks a device whether it is there, and whether it is still the one that
// issued some QPNs. It is a Get of an attribute of goroce's own. Linux answers any Get
// that nobody takes, with a status of "unsupported", which is sign of life enough.
type Probe struct {
	Answer bool
	TID    uint64
	// QPNs is padded with zeros. An answer has those that its sender has never issued.
	QPNs [ProbeQPNs]wire.QPN
}

// ProbeQPNs is the number of QPNs that fit in a probe.
const ProbeQPNs = (Size - headerSize) / 4

const (
	// Base version 1, a vendor's class, its version 1, and the method. In the CM's class
	// Linux would drop a Get unanswered.
	get, getResponse = 0x010e0101, 0x010e0181
	probeAttribute   = 0xff01
)

// Encode writes m over b.
func (m *Probe) Encode(b *[Size]byte) {
	clear(b[:])
	binary.BigEndian.PutUint32(b[:], get)
	if m.Answer {
		binary.BigEndian.PutUint32(b[:], getResponse)
	}
	binary.BigEndian.PutUint64(b[8:], m.TID)
	binary.BigEndian.PutUint16(b[16:], probeAttribute)
	for i, qpn := range m.QPNs {
		binary.BigEndian.PutUint32(b[headerSize+4*i:], uint32(qpn))
	}
}

// IsProbe reports whether p carries a probe or its answer.
func IsProbe(p *wire.Packet) bool {
	b := p.Payload
	if p.DestQP != QPN || p.Op.Service() != wire.UD || len(b) != Size || binary.BigEndian.Uint16(b[16:]) != probeAttribute {
		return false
	}
	first := binary.BigEndian.Uint32(b)
	return first == get || first == getResponse
}

// ParseProbe decodes the payload of a packet for which [IsProbe] holds.
func ParseProbe(b []byte) Probe {
	m := Probe{Answer: binary.BigEndian.Uint32(b) == getResponse, TID: binary.BigEndian.Uint64(b[8:])}
	if status := binary.BigEndian.Uint16(b[4:]); status == 0 { // else the rest is a mere echo
		for i := range m.QPNs {
			m.QPNs[i] = wire.QPN(binary.BigEndian.Uint32(b[headerSize+4*i:]))
		}
	}
	return m
}
