package udp

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// bufferAccounting is how many bytes of buffer Linux grants for each one asked
// for.
const bufferAccounting = 2

// A socket is a bound, non-blocking descriptor that Go's poller does not watch.
type socket struct {
	fd       int
	local    netip.AddrPort
	scope    uint32
	buffer   int // of receive buffer granted
	gso, gro bool
}

func openSocket(addr netip.AddrPort, iface localInterface, cfg Config) (s socket, err error) {
	ip, port := addr.Addr(), int(addr.Port())
	family, name := socketAddress(addr, iface.scope)
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return s, fmt.Errorf("open a UDP socket: %w", err)
	}
	defer func() {
		if err != nil {
			_ = unix.Close(fd)
		}
	}()
	// A sandbox may refuse any of these. Two of our devices need none of them.
	set := func(level, option, value int) bool { return unix.SetsockoptInt(fd, level, option, value) == nil }
	if ip.Is4() {
		// An unconnected socket that forbids fragments sends identification
		// 0, which is the only way to know what the ICRC must cover.
		set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
	}
	tuneDescriptor(fd, ip, iface)
	set(unix.SOL_SOCKET, unix.SO_RCVBUF, cfg.ReceiveBuffer/bufferAccounting)
	set(unix.SOL_SOCKET, unix.SO_SNDBUF, sendBuffer/bufferAccounting)
	s = socket{
		fd: fd, scope: uint32(iface.scope),
		gso: !cfg.DisableOffloads && set(unix.IPPROTO_UDP, unix.UDP_SEGMENT, 0),
		gro: !cfg.DisableOffloads && set(unix.IPPROTO_UDP, unix.UDP_GRO, 1),
	}
	if s.buffer, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF); err != nil {
		return s, fmt.Errorf("read the socket's buffer size: %w", err)
	}
	if err = unix.Bind(fd, name); err != nil {
		return s, bindError(addr, err)
	}
	if name, err = unix.Getsockname(fd); err != nil {
		return s, fmt.Errorf("read the socket's port: %w", err)
	}
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		port = name.Port
	case *unix.SockaddrInet6:
		port = name.Port
	}
	s.local = netip.AddrPortFrom(ip.WithZone(""), uint16(port))
	return s, nil
}

// acceptZeroChecksums is for IPv6, where Linux's rxe sends them and a socket
// drops them unless told.
func acceptZeroChecksums(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1) // two of our devices do without
}

// room returns what the receive buffer takes, in the units of link.Cost.
func (s *socket) room() int {
	if s.gso && s.gro {
		return s.buffer
	}
	return s.buffer / 2 // a datagram on its own is rounded up to a power of two
}
