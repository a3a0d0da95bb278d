package udp

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// A spare is a socket that sends to one destination when the device's own is full. A
// packet holds its room in a send buffer until it leaves the host, so a few neighbors
// that do not answer ARP would otherwise stop every peer for seconds.
//
// A spare must send from the device's address and port, and receive nothing. So it
// is bound to that port on a multicast group that it has not joined, and names the
// source in each send.
type spare struct {
	fd      int
	marking link.Marking
}

const mostSpares = 32

var (
	spareGroup4 = netip.MustParseAddr("239.255.47.91")
	spareGroup6 = netip.MustParseAddr("ff15::4791")
)

// spareFor returns the spare for a destination, or the device's own socket if none can be had.
func (n *native) spareFor(to netip.AddrPort) int {
	if s := n.spares[to]; s != nil {
		return s.fd
	}
	for dest, s := range n.spares {
		if len(n.spares) == mostSpares && !n.link.Blocked(wire.Flow{Src: n.info.Addr, Dst: dest}) {
			delete(n.spares, dest)
			_ = unix.Close(s.fd) // its packets still leave
		}
	}
	if len(n.spares) == mostSpares {
		return n.fd
	}
	local, group := n.info.Addr, spareGroup4
	if local.Addr().Is6() {
		group = spareGroup6
	}
	fd, err := openSending(local.Addr(), n.iface)
	if err != nil {
		return n.fd
	}
	_, name := socketAddress(netip.AddrPortFrom(group, local.Port()), 0)
	if !setOption(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) || unix.Bind(fd, name) != nil {
		_ = unix.Close(fd)
		return n.fd
	}
	n.spares[to] = &spare{fd: fd}
	return fd
}

func (n *native) sendOnSpare(fd int, m *message) (errno unix.Errno) {
	var oob []byte
	if local := n.info.Addr.Addr(); local.Is4() {
		oob = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: local.As4()})
	} else {
		oob = unix.PktInfo6(&unix.Inet6Pktinfo{Addr: local.As16(), Ifindex: uint32(n.iface.scope)})
	}
	if m.segment != 0 {
		binary.NativeEndian.PutUint16(m.control.data[:], uint16(m.segment))
		oob = append(oob, unsafe.Slice(m.control.bytes(), unix.CmsgSpace(2))...) // package unix has no encoder for it
	}
	_, to := socketAddress(m.name.get(), n.iface.scope)
	if errors.As(unix.Sendmsg(fd, m.data, oob, to, 0), &errno) && errno == unix.EAGAIN {
		n.awaitRoom(fd)
	}
	return errno
}
