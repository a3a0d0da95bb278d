package wire

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"net/netip"
	"sync"
)

// A Flow is the source and destination of a datagram, both IPv4 or both IPv6. An
// IPv4-mapped address, as a dual-stack socket reports one, counts as IPv4.
//
// The ICRC covers the IP and UDP headers, which a UDP socket neither takes nor
// gives; a Flow stands in for them. IPv4 headers are taken to have no options
// and Don't Fragment set.
type Flow struct{ Src, Dst netip.AddrPort }

// settle unmaps f's addresses, and reports whether a datagram can have them.
func (f *Flow) settle() bool { return f.Src.Addr().Is4() && f.Dst.Addr().Is4() || f.unmap() }

func (f *Flow) unmap() bool {
	src, dst := f.Src.Addr().Unmap(), f.Dst.Addr().Unmap()
	f.Src, f.Dst = netip.AddrPortFrom(src, f.Src.Port()), netip.AddrPortFrom(dst, f.Dst.Port())
	return src.IsValid() && src.BitLen() == dst.BitLen()
}

var le = binary.LittleEndian

// Seal writes the ICRC into the last four bytes of b, a result of
// [Packet.Append]. id is the IPv4 identification that the datagram will leave
// with; IPv6 has none. Seal leaves b alone and returns false if no packet has b's
// length, or if f lacks an address or mixes IP versions.
func (f Flow) Seal(b []byte, id uint16) (ok bool) {
	if !plausible(b) || !f.settle() {
		return false
	}
	le.PutUint32(b[len(b)-icrcSize:], f.icrc(b, id))
	return true
}

// Verify reports whether the UDP payload b has a good ICRC, and for IPv4 the
// identification that makes it so. A right guess at that only saves time.
// Whatever [Flow.Seal] refuses is not good.
//
// Solving for the identification uses up 16 of the 32 bits, so on IPv4 one
// random corruption in 65536 passes. No flip of one covered bit does.
func (f Flow) Verify(b []byte, guess uint16) (id uint16, ok bool) {
	if !plausible(b) || !f.settle() {
		return 0, false
	}
	diff := le.Uint32(b[len(b)-icrcSize:]) ^ f.icrc(b, guess)
	switch {
	case !f.Src.Addr().Is4():
		return 0, diff == 0
	case diff == 0:
		return guess, true
	}
	// A CRC is linear: running the difference back to the header word that
	// holds the identification and the flags gives the error in that word.
	word := multiply(diff, rewinders()[len(b)/4])
	return guess ^ bits.ReverseBytes16(uint16(word)), word>>16 == 0
}

func plausible(b []byte) bool {
	return len(b) >= bthSize+icrcSize && len(b) <= MaxSize && len(b)%4 == 0
}

// afterLRH is the CRC register after the eight 0xff bytes that stand for
// InfiniBand's local route header.
var afterLRH = step(step(0xffffffff, 0xffffffff), 0xffffffff)

// icrc sums the headers a word at a time, with the fields that routers may
// change set to ones. Laying them out in a buffer for hash/crc32 would cost an
// allocation or a copy of the packet.
func (f *Flow) icrc(b []byte, id uint16) uint32 {
	const udpHeader, protoUDP, dontFragment = 8, 17, 0x4000
	udpLen := uint32(udpHeader + len(b))
	crc := afterLRH
	if src, dst := f.Src.Addr(), f.Dst.Addr(); src.Is4() {
		s, d := src.As4(), dst.As4()
		crc = step(crc, 0x45ff<<16|(20+udpLen))
		crc = step(crc, uint32(id)<<16|dontFragment)
		crc = step(crc, 0xff00ffff|protoUDP<<16)
		crc = step(step(crc, be.Uint32(s[:])), be.Uint32(d[:]))
	} else {
		s, d := src.As16(), dst.As16()
		crc = step(crc, 0x6fffffff)
		crc = step(crc, udpLen<<16|protoUDP<<8|0xff)
		crc = steps(steps(crc, s[:]), d[:])
	}
	crc = step(crc, uint32(f.Src.Port())<<16|uint32(f.Dst.Port()))
	crc = step(crc, udpLen<<16|0xffff)
	crc = step(crc, be.Uint32(b))
	crc = step(crc, be.Uint32(b[4:])|0xff<<24)
	return ^sum(crc, b[8:len(b)-icrcSize])
}

// multiply returns a·b modulo the CRC polynomial. Bit 31 is the constant term.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}

// rewinders()[n/4] is x^(-8(n+20)): it undoes every byte from the IPv4
// identification to the ICRC of an n-byte UDP payload.
var rewinders = sync.OnceValue(func() *[MaxSize/4 + 1]uint32 {
	back := func(p uint32, bytes int) uint32 {
		for range 8 * bytes {
			carry := p >> 31
			p = (p^crc32.IEEE&-carry)<<1 | carry
		}
		return p
	}
	var t [MaxSize/4 + 1]uint32
	t[0] = back(1<<31, 20)
	for i := 1; i < len(t); i++ {
		t[i] = back(t[i-1], 4)
	}
	return &t
})
