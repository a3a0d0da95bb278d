package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"strings"

	"github.com/goroce/goroce/verbs"
)

// rocePort is the only UDP port that Linux and cards send to.
const rocePort = 4791

// resolve looks up an ADDR, and reports whether it names its UDP port. Unlike
// verbs.LookupAddr it takes a wildcard, as rdma-core's rping does.
func resolve(addr string) (_ netip.AddrPort, hasPort bool, _ error) {
	_, _, err := net.SplitHostPort(addr)
	hasPort = err == nil
	if !hasPort {
		addr = net.JoinHostPort(strings.Trim(addr, "[]"), fmt.Sprint(rocePort))
	}
	found, err := net.ResolveUDPAddr("udp", addr)
	if err != nil {
		return netip.AddrPort{}, false, err
	}
	ip := netip.IPv4Unspecified()
	if found.IP != nil {
		ip = found.AddrPort().Addr().Unmap()
	}
	return netip.AddrPortFrom(ip, uint16(found.Port)), hasPort, nil
}

// expand returns the addresses that addr stands for. Each gets a device of its own, since
// one device for them all would have the least of their interfaces' MTUs.
func expand(addr netip.AddrPort) (all []netip.AddrPort, _ error) {
	if !addr.Addr().IsUnspecified() {
		return []netip.AddrPort{addr}, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, iface := range interfaces {
		prefixes, err := iface.Addrs()
		if err != nil || iface.Flags&net.FlagUp == 0 {
			continue
		}
		for _, prefix := range prefixes {
			p, err := netip.ParsePrefix(prefix.String())
			ip := p.Addr()
			if err == nil && ip.Is4() == addr.Addr().Is4() && !ip.IsLinkLocalUnicast() {
				all = append(all, netip.AddrPortFrom(ip, addr.Port()))
			}
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("this host has no address of the same IP version as %v", addr.Addr())
	}
	return all, nil
}

// clientAddr returns where a client with the given -I, which may be empty, would
// like its device, and whether the user has chosen that UDP port.
func clientAddr(source string, server netip.AddrPort) (local netip.AddrPort, chosen bool, err error) {
	if source == "" {
		var ip netip.Addr
		ip, err = verbs.SourceFor(server.Addr())
		local = netip.AddrPortFrom(ip, rocePort)
	} else if local, chosen, err = resolve(source); err != nil {
		err = fmt.Errorf("-I: %w", err)
	}
	// A server on this host or on another port is goroce, which answers to any
	// port, and may need 4791 itself.
	if !chosen && (server.Addr() == local.Addr() || server.Addr().IsLoopback() || server.Port() != rocePort) {
		local = netip.AddrPortFrom(local.Addr(), 0)
	}
	return local, chosen, err
}

func openClient(opt options, server netip.AddrPort, out *log.Logger) (*verbs.Device, error) {
	local, chosen, err := clientAddr(opt.source, server)
	if err != nil {
		return nil, err
	}
	dev, err := verbs.Open(local.String(), opt.device)
	if errors.Is(err, verbs.ErrAddrInUse) && !chosen {
		out.Printf("%v is taken: using a free UDP port, which only a goroce server can answer", local)
		return verbs.Open(netip.AddrPortFrom(local.Addr(), 0).String(), opt.device)
	}
	return dev, err
}
