package link

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// ParseAddr reads the address of one device.
func ParseAddr(s string) (netip.AddrPort, error) {
	const example = `such as "127.0.0.1", "127.0.0.1:0" or "[::1]:4791"`
	s = strings.TrimSpace(s)
	a, err := netip.ParseAddrPort(s)
	if err != nil {
		bare := s
		if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
			bare = s[1 : len(s)-1]
		}
		var ip netip.Addr
		ip, err = netip.ParseAddr(bare)
		a = netip.AddrPortFrom(ip, wire.Port)
	}
	ip := a.Addr().Unmap()
	switch {
	case err == nil && ip.WithZone("").IsUnspecified(), err != nil && strings.LastIndex(s, ":") == 0:
		return a, errs.Invalid.Errorf("a device cannot use a wildcard address, because each packet's ICRC covers "+
			"its source and destination: give one IP address, %s", example)
	case err != nil:
		return a, errs.Invalid.Errorf("want an IP address and an optional port up to 65535, %s", example)
	case ip.IsMulticast(), ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return a, errs.Invalid.Errorf("%v names a group: give the IP address of one host, %s", ip, example)
	}
	return netip.AddrPortFrom(ip, a.Port()), nil
}

// Canonical gives a destination the form in which links report senders: not
// IPv4-mapped, without a zone, and with 4791 for port 0.
func Canonical(a netip.AddrPort) netip.AddrPort {
	if !a.Addr().IsValid() {
		return netip.AddrPort{}
	}
	// Going through the bytes keeps whatever holds a off the heap.
	return netip.AddrPortFrom(netip.AddrFrom16(a.Addr().As16()).Unmap(), cmp.Or(a.Port(), wire.Port))
}
