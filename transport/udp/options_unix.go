//go:build linux || darwin

package udp

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func socketAddress(a netip.AddrPort, scope int) (family int, name unix.Sockaddr) {
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port()), ZoneId: uint32(scope)}
}

// tune has a socket give each datagram's marking in control messages, and makes multicast leave
// by the device's interface. If the system refuses, datagrams have no marking, and multicast
// leaves by the default interface.
func tune(fd int, local netip.Addr, iface localInterface) {
	if local.Is4() {
		setOption(fd, unix.IPPROTO_IP, unix.IP_RECVTOS, 1)
		setOption(fd, unix.IPPROTO_IP, unix.IP_RECVTTL, 1)
		_ = unix.SetsockoptInet4Addr(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, local.As4())
		return
	}
	setOption(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1)
	setOption(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1)
	setOption(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, iface.index)
	acceptZeroChecksums(fd)
}

func setOption(fd, level, option, value int) (ok bool) {
	return unix.SetsockoptInt(fd, level, option, value) == nil
}

// listenToGroup binds to the group's own address. Package net would bind to the
// wildcard, which collides with any device on the same port.
func listenToGroup(group netip.AddrPort, local netip.Addr, iface localInterface) (*net.UDPConn, error) {
	family, name := socketAddress(group, iface.index)
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(family, unix.SOCK_DGRAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "multicast")
	defer file.Close()
	tune(fd, local, iface)
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, name))
	if err == nil && local.Is4() {
		err = unix.SetsockoptIPMreq(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreq{Multiaddr: group.Addr().As4(), Interface: local.As4()})
	} else if err == nil {
		err = unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.Addr().As16(), Interface: uint32(iface.index)})
	}
	if err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}
