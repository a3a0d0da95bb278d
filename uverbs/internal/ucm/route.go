//go:build linux && (amd64 || arm64)

package ucm

import (
	"cmp"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/uverbs/internal/abi"
	"github.com/goroce/goroce/uverbs/internal/core"
	"github.com/goroce/goroce/verbs"
)

func (c *call) resolveAddr(in *resolveArgs) error {
	id, err := c.id(in.ID, idIdle, idBound)
	dst, badDst := in.Dst.decode()
	if err = cmp.Or(err, badDst); err != nil {
		return err
	}
	src := netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
	if dst.Addr().Is4() {
		src = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	if id.state == idBound {
		src = id.src
	} else if in.Src.Family != 0 {
		src, err = in.Src.decode()
	}
	if err == nil && src.Addr().Is4() != dst.Addr().Is4() {
		err = abi.Failure(unix.EINVAL, "the source %v and the destination %v differ in IP version", src, dst)
	}
	if dst.Addr().IsUnspecified() {
		dst = netip.AddrPortFrom(localhostFor(dst.Addr()), dst.Port())
	}
	if err == nil && id.state == idIdle {
		err = id.bind(src, in.Src.scope(), dst)
	}
	if err != nil {
		return err
	}
	id.dst, id.scope = dst, cmp.Or(id.scope, in.Dst.scope())
	dev := id.route(dst.Addr())
	switch {
	case dev == nil:
		id.failResolution(abi.Failure(unix.ENODEV, "there is no device that reaches %v: give goroce run -addr with an address of that network", dst.Addr()))
	case id.space == spaceIPoIB:
		id.failResolution(errIPoIB)
	default:
		return id.resolve(dev, time.Duration(in.Timeout)*time.Millisecond)
	}
	return nil
}

// resolve fails at once if it needs a route to choose the device, and there is none. A host that is
// absent has until the timeout to appear.
func (id *cmID) resolve(dev *core.Device, timeout time.Duration) error {
	switch err := dev.LookFor(id.findPeer(dev)); {
	case err == nil:
		id.setDevice(dev)
	case errors.Is(err, unix.ENETUNREACH) && id.dev == nil:
		return err
	default:
		id.state = idResolving
		id.timer = id.manager.host.After(timeout, func() { id.resolveAgain(dev) })
	}
	return nil
}

func (id *cmID) resolveAgain(dev *core.Device) {
	if id.destroyed {
		return
	}
	if err := dev.Resolve(id.findPeer(dev)); err != nil {
		id.failResolution(err)
	} else {
		id.setDevice(dev)
	}
}

func (id *cmID) failResolution(err error) {
	id.channel.report("%s", abi.Failed("rdma_resolve_addr", err))
	id.state = idBound
	id.raise(newEvent(eventAddrError, -int32(abi.ErrnoOf(err))))
}

// setDevice ends the resolution of an address.
func (id *cmID) setDevice(dev *core.Device) {
	ip, dst := dev.IP(), id.dst.Addr()
	if id.src.Addr().IsUnspecified() {
		if id.manager.deviceAt(dst) != nil {
			ip = dst
		} else if dst.Is4In6() {
			ip = netip.AddrFrom16(ip.As16())
		}
		id.src = netip.AddrPortFrom(ip, id.src.Port())
	}
	id.dev, id.peerDevice, id.state = dev, id.findPeer(dev), idAddrResolved
	id.raise(newEvent(eventAddrResolved, 0))
}

// resolveService would ask a subnet administrator.
func (c *call) resolveService(in *justID) error {
	id, err := c.id(in.ID, idBound)
	switch {
	case err != nil:
		return err
	case id.dev == nil:
		return abi.Failure(unix.EINVAL, "RAI_SA needs an ID that is bound to a device's address")
	}
	return abi.Failure(unix.EOPNOTSUPP, "RAI_SA is for InfiniBand, and the device is RoCE: use RAI_DNS")
}

func (c *call) resolveRoute(in *valueArgs) error {
	const usualLife = 16 // Linux's for RoCE, which makes the ACK timeout 537 ms
	id, err := c.id(in.ID, idAddrResolved)
	switch {
	case err != nil:
		return err
	case in.Value == 0:
		return abi.Failure(unix.EINVAL, "timeout_ms is 0")
	}
	id.setRoute(id.dev.Port().ActiveMTU, id.typeOfService, cmp.Or(id.ackTimeout, usualLife+1)-1)
	return nil
}

func (id *cmID) setRoute(mtu verbs.MTU, class, packetLife uint8) {
	id.MTU, id.TrafficClass, id.PacketLife = mtu, verbs.TrafficClass(class), packetLife
	id.state = idRouteResolved
	id.raise(newEvent(eventRouteResolved, 0))
}

const hopLimit = 64

func (c *call) queryRoute(in *idArgs) error {
	const exactly = 2
	id, err := c.id(in.ID)
	if err != nil {
		return err
	}
	out := routeResponse{Src: encodeSockaddr(id.src, id.scope), Dst: encodeSockaddr(id.dst, id.scope)}
	out.Dst.Family = out.Src.Family // even before there is a destination
	if id.dev != nil {
		out.DeviceIndex = int32(id.dev.Index)
		out.NodeGUID, out.Port, out.Path = id.dev.GUID(), 1, pathRecord{
			Src: id.dev.IP().As16(), Dst: id.peerDevice.Addr().As16(), Reversible: 1, MTU: uint32(abi.MTUCode(id.MTU)), PKey: wire.DefaultPKey,
			HopLimit: hopLimit, TrafficClass: uint8(id.TrafficClass), Paths: 1,
			MTUSelector: exactly, RateSelector: exactly, LifeSelector: exactly, Life: id.PacketLife,
		}
		out.Paths = uint32(abi.Flag(id.peerDevice.IsValid() && id.state != idAddrResolved && (id.Type != verbs.UD || !id.passive)))
	}
	return abi.Store(c.caller, in.Response, c.room, out)
}

// pathTo returns the address that the program will give a QP or an AH.
func (id *cmID) pathTo(ip netip.Addr) abi.AHAttr {
	return abi.AHAttr{GID: ip.As16(), HopLimit: hopLimit, TrafficClass: uint8(id.TrafficClass), Global: 1, Port: 1}
}
