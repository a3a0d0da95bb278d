//go:build !linux && !darwin

package udp

import (
	"net"
	"net/netip"

	"github.com/goroce/goroce/internal/link"
)

// tune has no options to set here.
func tune(int, netip.Addr, localInterface) {}

// setMarking has none either, so packets leave with the system's traffic class and hop limit.
func setMarking(_ int, _ netip.Addr, old *link.Marking, m link.Marking) { *old = m }

// readDatagram cannot tell how one was marked.
func readDatagram(conn *net.UDPConn, buf []byte) (int, link.Path, error) {
	n, from, err := conn.ReadFromUDPAddrPort(buf)
	return n, link.NewPath(link.Canonical(from), netip.AddrPort{}), err
}

// listenToGroup may also get the packets of other groups on that port. Their
// ICRCs, which cover the destination, then fail.
func listenToGroup(group netip.AddrPort, _ netip.Addr, iface localInterface) (*net.UDPConn, error) {
	on, err := net.InterfaceByIndex(iface.index)
	if err != nil {
		return nil, err
	}
	return net.ListenMulticastUDP("udp", on, net.UDPAddrFromAddrPort(group))
}
