//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/transport/wire"
)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func (a *sockaddr) decode() (netip.AddrPort, error) {
	port := binary.BigEndian.Uint16(a.Port[:])
	switch a.Family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(a.Address[:4])), port), nil
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(a.Address[4:20])), port), nil
	}
	return netip.AddrPort{}, failure(unix.EINVAL, "the address family is %d, and there are AF_INET and AF_INET6", a.Family)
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
func (d *device) scopeOf(ip netip.Addr) uint32 {
	if !needsScope(ip) {
		return 0
	}
	index, _ := d.networkInterface()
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

func (d *device) ip() netip.Addr { return d.Addr().Addr().WithZone("") }

// standsFor reports whether a device answers for an address that is not its own. Any does for
// localhost, and one on loopback does for the machine's other interfaces. So a script with
// fixed addresses works in a run at any address.
func (h *Host) standsFor(d *device, ip netip.Addr) bool {
	if ip.IsLoopback() {
		return ip == loopback4 || ip == netip.IPv6Loopback()
	}
	return d.ip().IsLoopback() && slices.Contains(h.cm.machineAddrs(), ip)
}

// deviceAt returns the device that has ip or stands for it, or nil.
func (h *Host) deviceAt(ip netip.Addr) *device {
	for _, matches := range []func(*device) bool{
		func(d *device) bool { return d.ip() == ip.Unmap() },
		func(d *device) bool { return h.standsFor(d, ip.Unmap()) },
	} {
		if i := slices.IndexFunc(h.devices, matches); i >= 0 {
			return h.devices[i]
		}
	}
	return nil
}

// reaches reports whether the device may find a peer outside the run at ip.
func (d *device) reaches(ip netip.Addr) bool {
	return d.ip().Is4() == ip.Is4() && (!d.ip().IsLoopback() || ip.IsLoopback() || ip.IsMulticast())
}

// resolve stands for Linux's search for a neighbor of the device. Even without a route, that asks on
// the device's interface, and gets no answer.
func (d *device) resolve(peer netip.AddrPort) error {
	if err := d.lookFor(peer); err != nil {
		return failure(unix.ETIMEDOUT, "%v", err)
	}
	return nil
}

// lookFor fails only where the network knows that peer cannot be reached. Other mistakes in the address
// are left to the caller.
func (d *device) lookFor(peer netip.AddrPort) error {
	ip := peer.Addr()
	if d.link.Resolve == nil || ip.IsMulticast() || ip.IsUnspecified() || ip.Is4() != d.ip().Is4() || d.link.OnHost(peer) {
		return nil
	}
	return d.link.Resolve(peer)
}

// route returns the device for dst: the one whose address is nearest, unless the ID has one.
func (id *cmID) route(dst netip.Addr) (best *device) {
	h := id.manager.host
	if local := h.deviceAt(dst); local != nil {
		return cmp.Or(id.dev, local)
	}
	longest := -1
	for _, d := range h.devices {
		if (id.dev == nil || id.dev == d) && d.reaches(dst.Unmap()) {
			for p := netip.PrefixFrom(d.ip(), longest+1); p.Contains(dst.Unmap()); p = netip.PrefixFrom(d.ip(), longest+1) {
				best, longest = d, p.Bits()
			}
		}
	}
	return best
}

// findPeer returns the device at the ID's destination. An address that a device only stands for
// is this run's if it has a listener there, or expects one. Otherwise it may be another run's.
func (id *cmID) findPeer(from *device) netip.AddrPort {
	dst := id.dst.Addr().Unmap()
	local := id.manager.host.deviceAt(dst)
	switch {
	case local == nil:
	case local.ip() == dst, len(local.link.HostAddrs) == 0, id.manager.listenerFor(local, id.space, id.dst) != nil:
		return local.Addr()
	case !from.ip().IsLoopback(), id.manager.expectsListener(local, id.space, id.dst):
		return local.Addr()
	case dst.Is4() != from.ip().Is4():
		dst = map[bool]netip.Addr{true: loopback4, false: netip.IPv6Loopback()}[from.ip().Is4()]
	}
	return netip.AddrPortFrom(dst, wire.Port)
}
