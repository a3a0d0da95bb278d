// Package mad encodes and decodes the messages of the InfiniBand connection
// manager, each of which is one management datagram (MAD), and says when one is repeated.
package mad

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"time"

	"github.com/goroce/goroce/transport/wire"
)

const (
	// Size is the length of every MAD.
	Size = 256
	// QPN and QKey are those of the QP that MADs go from and to.
	QPN  = 1
	QKey = 0x80010000

	headerSize = 24
	// preamble is base version 1, the CM's class, its version 2, and the method
	// Send, which answers use too.
	preamble = 0x01070203
)

// Errors from [Message.Parse].
var (
	ErrLength      = errors.New("a MAD has 256 bytes")
	ErrUnsupported = errors.New("the MAD is not a CM message of a known version and kind")
)

// FirstRetry is the usual wait before a MAD is first repeated. Linux waits over 4 s. Sooner than this
// would often cross the answer of a busy Linux host, which takes a request that it has rejected for a
// new one.
const FirstRetry = 100 * time.Millisecond

// RetryDelay returns the wait after so many transmissions of a MAD or a keepalive, to a peer that
// may be silent for timeout. It doubles each time.
func RetryDelay(transmissions int, timeout time.Duration) time.Duration {
	const longest, leastTries = 2 * time.Second, 8
	return max(1, min(FirstRetry<<min(transmissions-1, 8), longest, timeout/leastTries))
}

// A Kind is a MAD's attribute ID.
type Kind uint16

// The kinds. LAP and APR, for alternate paths, are left out: RoCE has none.
const (
	REQ Kind = 0x10 + iota
	MRA
	REJ
	REP
	RTU
	DREQ
	DREP
	SIDRReq
	SIDRRep

	// Kinds is their number.
	Kinds = int(SIDRRep-REQ) + 1
)

var kinds = [Kinds]struct {
	name     string
	dataFrom int // private data runs from here to the end
}{
	{"REQ", 140}, {"MRA", 10}, {"REJ", 84}, {"REP", 36}, {"RTU", 8}, {"DREQ", 12}, {"DREP", 8}, {"SIDR_REQ", 16}, {"SIDR_REP", 96},
}

func (k Kind) known() bool { return k >= REQ && k <= SIDRRep }

func (k Kind) String() string {
	if !k.known() {
		return fmt.Sprintf("attribute %#x", uint16(k))
	}
	return kinds[k-REQ].name
}

// Room returns the length of the private data in a message of kind k.
func (k Kind) Room() int { return Size - headerSize - kinds[k-REQ].dataFrom }

// A Subject is the message that an MRA or a REJ answers.
type Subject uint8

// The subjects.
const (
	AboutREQ Subject = iota
	AboutREP
	AboutOther
)

// The values of [Message.Transport].
const (
	TransportRC = 0
	TransportUC = 1
)

// A Message is a decoded MAD. Kind says which fields are on the wire; the others
// are ignored by Encode and zero after Parse. "Local" is the message's sender.
type Message struct {
	Kind Kind
	TID  uint64
	// A SIDR request's ID is its LocalID, and its answer's RemoteID.
	LocalID, RemoteID uint32

	ServiceID uint64
	GUID      uint64 // in a REJ, the start of the additional information
	// QPN is the sender's; in a DREQ, the recipient's.
	QPN, QKey uint32
	// PSN is the first that the sender expects to receive.
	PSN uint32

	ResponderResources, InitiatorDepth uint8
	RetryCount, RNRRetry               uint8
	FlowControl, SRQ                   uint8 // 0 or 1

	// Times are codes for 4.096 µs × 2^code.
	RemoteCMTimeout, LocalCMTimeout uint8
	AckTimeout                      uint8 // in a REP, the target's ACK delay
	ServiceTimeout                  uint8
	MaxCMRetries                    uint8

	Transport uint8
	// MTU is a code for 128 << code. In a REP it is goroce's own, in reserved
	// bits, and lowers the MTU of a REQ that set the reserved bit AnyMTU.
	MTU, AnyMTU uint8

	PKey                uint16
	LocalLID, RemoteLID uint16
	LocalGID, RemoteGID netip.Addr
	FlowLabel           uint32
	TrafficClass        uint8
	HopLimit            uint8

	// VendorID and Options are those of enhanced connection establishment, in a REQ or a REP.
	VendorID, Options uint32

	Subject    Subject
	Reason     uint16 // of a REJ, or the status of a SIDR_REP
	InfoLength uint8

	// Data is the private data. No length is sent, so Parse gives all the room.
	Data []byte
}

// MTUBytes returns the MTU that m names.
func (m *Message) MTUBytes() int { return 128 << m.MTU }

// SetMTU makes m name an MTU, which is a power of two.
func (m *Message) SetMTU(bytes int) { m.MTU = uint8(bits.Len(uint(bytes) >> 8)) }

// A codec copies fields between a message and its bytes.
type codec struct {
	b      []byte
	encode bool
}

// field copies width bits, which begin skip bits below the top of byte at.
func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c codec, v *T, at, skip, width int) {
	word, shift, mask := binary.BigEndian.Uint64(c.b[at:]), 64-skip-width, ^uint64(0)>>(64-width)
	if c.encode {
		binary.BigEndian.PutUint64(c.b[at:], word|uint64(*v)&mask<<shift)
	} else {
		*v = T(word >> shift & mask)
	}
}

func (c codec) gid(ip *netip.Addr, at int) {
	if b := (*[16]byte)(c.b[at:]); c.encode {
		*b = ip.As16()
	} else {
		*ip = netip.AddrFrom16(*b).Unmap()
	}
}

// layout is the one description of each message, for both directions.
func (m *Message) layout(c codec) {
	field(c, &m.TID, 8, 0, 64)
	field(c, &m.Kind, 16, 0, 16)
	if m.Kind == REQ || m.Kind == REP {
		field(c, &m.Options, 20, 0, 32) // the attribute modifier
	}
	c.b = c.b[headerSize:] // the specification counts from there
	switch m.Kind {
	case REQ:
		m.layoutREQ(c)
		return
	case SIDRReq:
		field(c, &m.LocalID, 0, 0, 32)
		field(c, &m.PKey, 4, 0, 16)
		field(c, &m.ServiceID, 8, 0, 64)
		return
	case SIDRRep:
		field(c, &m.RemoteID, 0, 0, 32)
		field(c, &m.Reason, 4, 0, 8)
		field(c, &m.QPN, 8, 0, 24)
		field(c, &m.ServiceID, 12, 0, 64)
		field(c, &m.QKey, 20, 0, 32)
		return
	case MRA:
		field(c, &m.Subject, 8, 0, 2)
		field(c, &m.ServiceTimeout, 9, 0, 5)
	case REJ:
		field(c, &m.Subject, 8, 0, 2)
		field(c, &m.InfoLength, 9, 0, 7)
		field(c, &m.Reason, 10, 0, 16)
		field(c, &m.GUID, 12, 0, 64)
	case REP:
		field(c, &m.QKey, 8, 0, 32)
		field(c, &m.QPN, 12, 0, 24)
		field(c, &m.PSN, 20, 0, 24)
		field(c, &m.ResponderResources, 24, 0, 8)
		field(c, &m.InitiatorDepth, 25, 0, 8)
		field(c, &m.AckTimeout, 26, 0, 5)
		field(c, &m.FlowControl, 26, 7, 1)
		field(c, &m.RNRRetry, 27, 0, 3)
		field(c, &m.SRQ, 27, 3, 1)
		field(c, &m.MTU, 27, 5, 3)
		field(c, &m.GUID, 28, 0, 64)
		vendor := [3]uint32{m.VendorID >> 16, m.VendorID >> 8 & 0xff, m.VendorID & 0xff}
		for i := range vendor {
			field(c, &vendor[i], 15+4*i, 0, 8)
		}
		m.VendorID = vendor[0]<<16 | vendor[1]<<8 | vendor[2]
	case DREQ:
		field(c, &m.QPN, 8, 0, 24)
	}
	field(c, &m.LocalID, 0, 0, 32)
	field(c, &m.RemoteID, 4, 0, 32)
}

func (m *Message) layoutREQ(c codec) {
	field(c, &m.LocalID, 0, 0, 32)
	field(c, &m.VendorID, 5, 0, 24)
	field(c, &m.ServiceID, 8, 0, 64)
	field(c, &m.GUID, 16, 0, 64)
	field(c, &m.QKey, 28, 0, 32)
	field(c, &m.QPN, 32, 0, 24)
	field(c, &m.ResponderResources, 35, 0, 8)
	field(c, &m.InitiatorDepth, 39, 0, 8)
	field(c, &m.RemoteCMTimeout, 43, 0, 5)
	field(c, &m.Transport, 43, 5, 2)
	field(c, &m.FlowControl, 43, 7, 1)
	field(c, &m.PSN, 44, 0, 24)
	field(c, &m.LocalCMTimeout, 47, 0, 5)
	field(c, &m.RetryCount, 47, 5, 3)
	field(c, &m.PKey, 48, 0, 16)
	field(c, &m.MTU, 50, 0, 4)
	field(c, &m.RNRRetry, 50, 5, 3)
	field(c, &m.MaxCMRetries, 51, 0, 4)
	field(c, &m.SRQ, 51, 4, 1)
	field(c, &m.LocalLID, 52, 0, 16)
	field(c, &m.RemoteLID, 54, 0, 16)
	c.gid(&m.LocalGID, 56)
	c.gid(&m.RemoteGID, 72)
	field(c, &m.FlowLabel, 88, 0, 20)
	field(c, &m.TrafficClass, 92, 0, 8)
	field(c, &m.HopLimit, 93, 0, 8)
	field(c, &m.AckTimeout, 95, 0, 5)
	field(c, &m.AnyMTU, 95, 7, 1)
}

// Encode writes m, whose Kind is known and whose Data fits, over b.
func (m *Message) Encode(b *[Size]byte) {
	clear(b[:])
	binary.BigEndian.PutUint32(b[:], preamble)
	m.layout(codec{b[:], true})
	copy(b[Size-m.Kind.Room():], m.Data)
}

// KindIn returns the kind of the CM message that p carries, or zero for none.
func KindIn(p *wire.Packet) Kind {
	if p.DestQP != QPN || p.Op.Service() != wire.UD {
		return 0
	}
	return kindOf(p.Payload)
}

func kindOf(b []byte) Kind {
	if len(b) == Size && binary.BigEndian.Uint32(b) == preamble {
		if k := Kind(binary.BigEndian.Uint16(b[16:])); k.known() {
			return k
		}
	}
	return 0
}

// Parse sets m from b, which m.Data then points into.
func (m *Message) Parse(b []byte) error {
	kind := kindOf(b)
	switch {
	case len(b) != Size:
		return ErrLength
	case kind == 0:
		return ErrUnsupported
	}
	*m = Message{Data: b[Size-kind.Room():]}
	m.layout(codec{b, false})
	return nil
}

// String returns the main fields of m on one line, for people.
func (m *Message) String() string {
	s := fmt.Sprintf("CM %v local_id=%d remote_id=%d", m.Kind, m.LocalID, m.RemoteID)
	switch m.Kind {
	case REQ:
		s += fmt.Sprintf(" port=%d qpn=%#x psn=%#x", uint16(m.ServiceID), m.QPN, m.PSN)
	case REP:
		s += fmt.Sprintf(" qpn=%#x psn=%#x", m.QPN, m.PSN)
	case REJ:
		s += fmt.Sprintf(" reason=%d", m.Reason)
	case SIDRReq:
		s += fmt.Sprintf(" port=%d", uint16(m.ServiceID))
	case SIDRRep:
		s += fmt.Sprintf(" status=%d qpn=%#x", m.Reason, m.QPN)
	}
	return s
}
