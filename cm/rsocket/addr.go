package rsocket

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/address"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// resolve returns at least one address that dev can call, or an error. Without a device, they
// suit the network.
func resolve(ctx context.Context, dev *verbs.Device, suiting, addr string, udpPort uint16) (peers []cm.Addr, err error) {
	local := dev.Addr().Addr()
	switch one := len(dev.Addrs()) == 1; {
	case dev == nil && suiting == "tcp6":
		local = netip.IPv6Loopback()
	case dev == nil:
		local = netip.MustParseAddr("127.0.0.1")
	case one && local.Is4():
		suiting = "tcp4"
	case one:
		suiting = "tcp6"
	}
	ips, port, udpPort, err := split(ctx, local, suiting, addr, udpPort)
	if err == nil && port == 0 {
		return nil, badPort(addr)
	}
	for _, ip := range ips {
		if dev != nil {
			ip = ip.WithZone("") // the device's own zone decides the link
			local = dev.Link().Source(ip).Addr()
		} else if ip.IsUnspecified() { // as for net.Dial
			ip = local
		} else if suits(suiting, ip) {
			local = ip
		}
		err = address.CheckPeer("the host", local, ip)
		if err != nil {
			err = invalid("addr is %q: %w", addr, err)
		} else {
			peers = append(peers, cm.Addr{Device: netip.AddrPortFrom(ip, udpPort), Port: port})
		}
	}
	if len(peers) > 0 {
		return peers, nil
	}
	return nil, err
}

func badPort(addr string) error {
	return invalid("addr is %q, whose port is not a number from 1 to 65535 or a known service", addr)
}

// split returns at least one address, which is local for an empty host, or else an error.
func split(ctx context.Context, local netip.Addr, suiting, addr string, usualUDPPort uint16) (ips []netip.Addr, port, udpPort uint16, err error) {
	host, service, err := net.SplitHostPort(address.Trim(addr))
	if err != nil {
		return nil, 0, 0, invalid(`addr is %q, not "host:port" or "[IPv6]:port": %w`, addr, err)
	}
	number, err := net.DefaultResolver.LookupPort(ctx, "tcp", address.Trim(service))
	if err != nil {
		return nil, 0, 0, badPort(addr)
	}
	host, udpPort = cutUDPPort(address.Trim(host), usualUDPPort)
	if host == "" {
		return []netip.Addr{local}, uint16(number), udpPort, nil
	}
	ips, err = address.Host(host, func(name string) ([]netip.Addr, error) {
		return net.DefaultResolver.LookupNetIP(ctx, strings.Replace(suiting, "tcp", "ip", 1), name)
	})
	if errors.Is(err, verbs.ErrInvalid) {
		err = invalid("the host in addr: %w", err)
	}
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ips, uint16(number), udpPort, err
}

// udpZone, followed by a UDP port, is the zone of a device that is not on 4791. A zone
// is the only free field of a net.TCPAddr. With the "25" the address can go into a URL
// as it is, where "%25" stands for "%".
const udpZone = "25udp"

// netAddr returns a in the type that socket programs look for.
func netAddr(a cm.Addr) net.Addr {
	addr := net.TCPAddrFromAddrPort(netip.AddrPortFrom(a.Device.Addr(), a.Port))
	if port := a.Device.Port(); port != wire.Port {
		addr.Zone = udpZone + strconv.Itoa(int(port))
	}
	return addr
}

// cutUDPPort splits off the UDP port in host's zone, which may have been through a
// URL parser. Without one, it returns its arguments.
func cutUDPPort(host string, usual uint16) (string, uint16) {
	bare, zone, _ := strings.Cut(host, "%")
	digits, found := strings.CutPrefix(strings.TrimPrefix(zone, "25"), "udp")
	if port, err := strconv.ParseUint(digits, 10, 16); found && err == nil && port != 0 {
		return bare, uint16(port)
	}
	return host, usual
}
