package mad

import (
	"encoding/binary"
	"net/netip"
)

// How Linux's rdma_cm maps IP addresses and ports onto the CM.

// A Space is a set of ports. A service ID is a space and a port.
type Space uint64

// The spaces. Linux has RC in the first, UD in the second, and any type, which
// makes it the only one for UC, in the third.
const (
	SpaceTCP Space = 0x0106
	SpaceUDP Space = 0x0111
	SpaceIB  Space = 0x013f
)

// ServiceID returns the ID of a port in s.
func (s Space) ServiceID(port uint16) uint64 { return uint64(s)<<16 | uint64(port) }

// Service takes m's service ID apart.
func (m *Message) Service() (Space, uint16) { return Space(m.ServiceID >> 16), uint16(m.ServiceID) }

// AddressSize is the length of the header that begins a request's private data.
const AddressSize = 36

// An Address is that header.
type Address struct {
	Src netip.AddrPort // the port is the CM's, not UDP's
	Dst netip.Addr
}

// Append appends a to b. Unlike a GID, an IPv4 address follows twelve zeros.
func (a Address) Append(b []byte) []byte {
	version, pad := byte(6), 0
	if a.Dst.Is4() {
		version, pad = 4, 12
	}
	b = binary.BigEndian.AppendUint16(append(b, 0, version<<4), a.Src.Port())
	for _, ip := range [...]netip.Addr{a.Src.Addr(), a.Dst} {
		whole := ip.As16()
		clear(whole[:pad])
		b = append(b, whole[:]...)
	}
	return b
}

// Address reads the header of m, a parsed request, and reports whether it is one.
func (m *Message) Address() (a Address, ok bool) {
	b, pad := m.Data, 0
	switch version := b[1] >> 4; {
	case b[0] != 0, version != 4 && version != 6:
		return a, false
	case version == 4:
		pad = 12
	}
	src, _ := netip.AddrFromSlice(b[4+pad : 20])
	dst, _ := netip.AddrFromSlice(b[20+pad : AddressSize])
	return Address{netip.AddrPortFrom(src, binary.BigEndian.Uint16(b[2:])), dst}, true
}
