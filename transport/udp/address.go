package udp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// A localInterface is the network interface that holds a device's address.
type localInterface struct {
	index, mtu int
	scope      int            // its index if the address is link-local, else zero
	host       []netip.Prefix // the addresses of all the interfaces
}

// findInterface refuses what bind would let through, such as a broadcast
// address: the ICRC covers the source address, so it must be the real one.
func findInterface(ip netip.Addr) (localInterface, error) {
	const ethernetMTU = 1500
	all, err := net.Interfaces()
	if err != nil { // as in some sandboxes; bind is then the only judge
		return localInterface{mtu: ethernetMTU}, nil //nolint:nilerr // See above.
	}
	var local []string
	var host []netip.Prefix
	var holder *localInterface
	for _, iface := range all {
		addrs, err := iface.Addrs()
		if err != nil {
			continue // it has just gone
		}
		for _, a := range addrs {
			prefix, err := netip.ParsePrefix(a.String())
			if err != nil {
				continue
			}
			found, shown := localInterface{index: iface.Index, mtu: iface.MTU}, prefix.Addr()
			if shown.Is6() && shown.IsLinkLocalUnicast() {
				found.scope, shown = iface.Index, shown.WithZone(iface.Name)
			}
			if found.mtu <= 0 { // Windows, for loopback
				found.mtu = 1 << 16
			}
			zone := ip.Zone()
			if holder == nil && holds(prefix, ip.WithZone("")) && (zone == "" || zone == iface.Name || zone == strconv.Itoa(iface.Index)) {
				holder = &found
			}
			if !prefix.Addr().IsLoopback() {
				prefix = netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen())
			}
			local, host = append(local, shown.String()), append(host, prefix)
		}
	}
	if holder != nil {
		holder.host = host
		return *holder, nil
	}
	return localInterface{}, errs.AddrNotLocal.Errorf("%v is not an address of this host: use one of %s; "+
		"or simulate it, with Config.Network set to sim.New(nil)", ip, strings.Join(local, ", "))
}

// holds reports whether an interface with the given prefix answers to ip. That
// of loopback answers to its whole network.
func holds(prefix netip.Prefix, ip netip.Addr) bool {
	return prefix.Addr() == ip || ip.IsLoopback() && prefix.Contains(ip) && prefix.Contains(ip.Next())
}

// findRoute asks the system for one, by connecting a socket that sends nothing.
func findRoute(to netip.AddrPort) error {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if errors.Is(err, syscall.ENETUNREACH) {
		return fmt.Errorf("this host has no route to %v: %w", to.Addr(), syscall.ENETUNREACH)
	}
	if err == nil {
		_ = conn.Close() // it is open
	}
	return nil // sending explains any other failure
}

// bindError says what to do about a failed bind.
func bindError(addr netip.AddrPort, err error) error {
	const wsaAddrInUse, wsaAddrNotAvail = syscall.Errno(10048), syscall.Errno(10049) // Windows
	switch {
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, wsaAddrInUse):
		holder := "another device or program"
		if _, ours := links.Load(addr); ours {
			holder = "another device of this process"
		} else if addr.Port() == wire.Port {
			holder += " (Linux's rdma_rxe holds this port on every address)"
		}
		return errs.AddrInUse.Errorf("%v is taken by %s: close that, choose another address, or give port 0 for a free port", addr, holder)
	case errors.Is(err, syscall.EADDRNOTAVAIL), errors.Is(err, wsaAddrNotAvail):
		return errs.AddrNotLocal.Errorf("the system will not bind %v: use an address of an interface that is up", addr.Addr())
	}
	return fmt.Errorf("bind %v: %w", addr, err)
}
