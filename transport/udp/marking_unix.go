//go:build linux || darwin

package udp

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// setMarking changes what a socket puts in its IP headers, which is recorded in old. Nearly all
// packets are marked like the last, so an option costs less than a control message with each.
// If a sandbox refuses, they go as they are.
func setMarking(fd int, local netip.Addr, old *link.Marking, m link.Marking) {
	level, class, unicast, multicast := unix.IPPROTO_IP, unix.IP_TOS, unix.IP_TTL, unix.IP_MULTICAST_TTL
	if local.Is6() {
		level, class, unicast, multicast = unix.IPPROTO_IPV6, unix.IPV6_TCLASS, unix.IPV6_UNICAST_HOPS, unix.IPV6_MULTICAST_HOPS
	}
	if m.TrafficClass != old.TrafficClass {
		setOption(fd, level, class, int(m.TrafficClass))
	}
	if m.HopLimit != old.HopLimit {
		setOption(fd, level, unicast, int(m.Hops()))
		setOption(fd, level, multicast, int(cmp.Or(m.HopLimit, 1)))
	}
	*old = m
}

// readMarking stores what one control message says of a datagram's marking. Linux and macOS differ on its type and size.
func readMarking(m *link.Marking, level, typ int32, data []byte) {
	value := data[0]
	if len(data) == 4 {
		value = byte(binary.NativeEndian.Uint32(data))
	}
	switch [2]int32{level, typ} {
	case [2]int32{unix.IPPROTO_IP, unix.IP_TOS}, [2]int32{unix.IPPROTO_IP, unix.IP_RECVTOS}, [2]int32{unix.IPPROTO_IPV6, unix.IPV6_TCLASS}:
		m.TrafficClass = wire.TrafficClass(value)
	case [2]int32{unix.IPPROTO_IP, unix.IP_TTL}, [2]int32{unix.IPPROTO_IP, unix.IP_RECVTTL}, [2]int32{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}:
		m.HopLimit = value
	}
}

// readDatagram reads one from a socket of package net. The last controlSpace bytes of buf are not for its data.
func readDatagram(conn *net.UDPConn, buf []byte) (n int, path link.Path, err error) {
	buf, control := buf[:len(buf)-controlSpace], buf[len(buf)-controlSpace:]
	n, used, _, from, err := conn.ReadMsgUDPAddrPort(buf, control)
	control = control[:used]
	for err == nil && len(control) >= unix.CmsgLen(1) {
		h, data, rest, bad := unix.ParseOneSocketControlMessage(control)
		control = rest
		if bad == nil && len(data) > 0 {
			readMarking(&path.Marking, h.Level, h.Type, data)
		}
	}
	path.Src = link.Canonical(from)
	return n, path, err
}
