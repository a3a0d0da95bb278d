//go:build linux && (amd64 || arm64)

package ucm

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/uverbs/internal/abi"
	"github.com/goroce/goroce/uverbs/internal/core"
)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// localhostFor returns the address of localhost in ip's version.
func localhostFor(ip netip.Addr) netip.Addr {
	if ip.Is4() {
		return loopback4
	}
	return netip.IPv6Loopback()
}

func (a *sockaddr) decode() (netip.AddrPort, error) {
	port := binary.BigEndian.Uint16(a.Port[:])
	switch a.Family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(a.Address[:4])), port), nil
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(a.Address[4:20])), port), nil
	}
	return netip.AddrPort{}, abi.Failure(unix.EINVAL, "the address family is %d, and there are AF_INET and AF_INET6", a.Family)
}

// scope returns sin6_scope_id.
func (a *sockaddr) scope() uint32 { return order.Uint32(a.Address[20:]) }

func needsScope(ip netip.Addr) bool { return ip.Is6() && !ip.Is4In6() && ip.IsLinkLocalUnicast() }

func encodeSockaddr(addr netip.AddrPort, scope uint32) (a sockaddr) {
	binary.BigEndian.PutUint16(a.Port[:], addr.Port())
	if ip := addr.Addr(); ip.Is4() {
		a.Family = unix.AF_INET
		copy(a.Address[:], ip.AsSlice())
	} else if ip.IsValid() {
		a.Family = unix.AF_INET6
		copy(a.Address[4:], ip.AsSlice())
	}
	if needsScope(addr.Addr()) {
		order.PutUint32(a.Address[20:], scope)
	}
	return a
}

// scopeOf returns the scope of an address that the device has or stands for.
func scopeOf(d *core.Device, ip netip.Addr) uint32 {
	if !needsScope(ip) {
		return 0
	}
	index, _ := d.Interface()
	return uint32(index)
}

func interfaceAddrs() (all []netip.Addr) {
	addrs, _ := net.InterfaceAddrs() // a sandbox may show none
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			all = append(all, prefix.Addr())
		}
	}
	return all
}

// standsFor reports whether a device answers for an address that is not its own. Any does for
// localhost, and one on loopback does for the machine's other interfaces. So a script with
// fixed addresses works in a run at any address.
func (m *Manager) standsFor(d *core.Device, ip netip.Addr) bool {
	if ip.IsLoopback() {
		return ip == localhostFor(ip)
	}
	return d.IP().IsLoopback() && slices.Contains(m.machineAddrs(), ip)
}

// deviceAt returns the device that has ip or stands for it, or nil.
func (m *Manager) deviceAt(ip netip.Addr) *core.Device {
	for _, matches := range []func(*core.Device) bool{
		func(d *core.Device) bool { return d.IP() == ip.Unmap() },
		func(d *core.Device) bool { return m.standsFor(d, ip.Unmap()) },
	} {
		if i := slices.IndexFunc(m.devices, matches); i >= 0 {
			return m.devices[i]
		}
	}
	return nil
}

// reaches reports whether the device may find a peer outside the run at ip.
func reaches(d *core.Device, ip netip.Addr) bool {
	return d.IP().Is4() == ip.Is4() && (!d.IP().IsLoopback() || ip.IsLoopback() || ip.IsMulticast())
}

// route returns the device for dst: the one whose address is nearest, unless the ID has one.
func (id *cmID) route(dst netip.Addr) (best *core.Device) {
	m := id.manager
	if local := m.deviceAt(dst); local != nil {
		return cmp.Or(id.dev, local)
	}
	longest := -1
	for _, d := range m.devices {
		if (id.dev == nil || id.dev == d) && reaches(d, dst.Unmap()) {
			for p := netip.PrefixFrom(d.IP(), longest+1); p.Contains(dst.Unmap()); p = netip.PrefixFrom(d.IP(), longest+1) {
				best, longest = d, p.Bits()
			}
		}
	}
	return best
}

// findPeer returns the device at the ID's destination. An address that a device only stands for
// is this run's if it has a listener there, or expects one. Otherwise it may be another run's.
func (id *cmID) findPeer(from *core.Device) netip.AddrPort {
	dst := id.dst.Addr().Unmap()
	local := id.manager.deviceAt(dst)
	switch {
	case local == nil:
	case local.IP() == dst, len(local.Link().HostAddrs) == 0, id.manager.listenerFor(local, id.space, id.dst) != nil:
		return local.Addr()
	case !from.IP().IsLoopback(), id.manager.expectsListener(local, id.space, id.dst):
		return local.Addr()
	case dst.Is4() != from.IP().Is4():
		dst = localhostFor(from.IP())
	}
	return netip.AddrPortFrom(dst, wire.Port)
}
