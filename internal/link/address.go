package link

import (
	"cmp"
	"net/netip"

	"github.com/goroce/goroce/transport/wire"
)

// Canonical gives a destination the form in which links report senders: not
// IPv4-mapped, without a zone, and with 4791 for port 0.
func Canonical(a netip.AddrPort) netip.AddrPort {
	if !a.Addr().IsValid() {
		return netip.AddrPort{}
	}
	// Going through the bytes keeps whatever holds a off the heap.
	return netip.AddrPortFrom(netip.AddrFrom16(a.Addr().As16()).Unmap(), cmp.Or(a.Port(), wire.Port))
}
