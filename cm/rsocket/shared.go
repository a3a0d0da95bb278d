package rsocket

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// shared has the devices of the listeners and connections that were given none. Each has one
// address, and is open for as long as something uses it.
var shared struct {
	mu      sync.Mutex
	devices []*sharedDevice
}

type sharedDevice struct {
	*verbs.Device
	users int
	// closed is nil until the last user has left.
	closed chan struct{}
}

// acquire returns a device at ip, which the caller must release. It tries the UDP ports in turn,
// where 0 is any.
func acquire(ip netip.Addr, udpPorts ...uint16) (*sharedDevice, error) {
	for {
		d, closing, err := acquireAt(netip.AddrPortFrom(ip, udpPorts[0]))
		switch {
		case !errors.Is(err, verbs.ErrAddrInUse):
			return d, err
		case len(udpPorts) > 1:
			udpPorts = udpPorts[1:]
		case closing == nil:
			return nil, err
		default:
			<-closing
		}
	}
}

// acquireAt also returns the channel of a device at addr that is closing, and so may still have it.
func acquireAt(addr netip.AddrPort) (d *sharedDevice, closing <-chan struct{}, err error) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	for _, other := range shared.devices {
		switch at := other.Addr(); {
		case at.Addr() != addr.Addr().WithZone(""), addr.Port() != 0 && addr.Port() != at.Port():
		case other.closed != nil:
			closing = other.closed
		default:
			other.users++
			return other, nil, nil
		}
	}
	dev, err := verbs.Open(addr.String(), nil)
	if err != nil {
		return nil, closing, err
	}
	d = &sharedDevice{Device: dev, users: 1}
	shared.devices = append(shared.devices, d)
	return d, nil, nil
}

// retain adds a user to dev, and returns nil if that is not shared.
func retain(dev *verbs.Device) *sharedDevice {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	for _, d := range shared.devices {
		if d.Device == dev && d.closed == nil {
			d.users++
			return d
		}
	}
	return nil
}

// release returns nil, or if the caller was the last user, a channel that closes once the device
// has. It does not wait, since closing a device waits for its connections. d may be nil.
func (d *sharedDevice) release() <-chan struct{} {
	if d == nil {
		return nil
	}
	shared.mu.Lock()
	defer shared.mu.Unlock()
	d.users--
	if d.users == 0 {
		d.closed = make(chan struct{})
		go func() {
			defer close(d.closed)
			_ = d.Close() // nobody is left to tell
			shared.mu.Lock()
			defer shared.mu.Unlock()
			shared.devices = slices.DeleteFunc(shared.devices, func(other *sharedDevice) bool { return other == d })
		}()
	}
	return d.closed
}

// deviceTo returns one from which to reach dest. Linux answers only to the standard port, but a
// server on this host may need that itself.
func deviceTo(dest netip.Addr) (*sharedDevice, error) {
	source, err := verbs.SourceFor(dest)
	switch {
	case err != nil:
		return nil, err
	case dest.IsLoopback(), source.WithZone("") == dest.WithZone(""):
		return acquire(source, 0)
	}
	return acquire(source, wire.Port, 0)
}

// hostAddrs returns those of the interfaces that are up, with loopback first, but for any
// that are only link-local.
func hostAddrs(network string) (ips []netip.Addr, err error) {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		addrs, _ := i.Addrs() // or it has just gone
		for _, a := range addrs {
			prefix, _ := netip.ParsePrefix(a.String()) // an invalid one suits no network
			if ip := prefix.Addr(); i.Flags&net.FlagUp != 0 && suits(network, ip) && !ip.IsLinkLocalUnicast() && !slices.Contains(ips, ip) {
				ips = append(ips, ip)
			}
		}
	}
	if i := slices.IndexFunc(ips, netip.Addr.IsLoopback); i > 0 {
		ips[0], ips[i] = ips[i], ips[0]
	} else if len(ips) == 0 && err == nil {
		err = invalid("this host has no address for %s", network)
	}
	return ips, err
}

func suits(network string, ip netip.Addr) bool {
	return ip.Is4() && network != "tcp6" || ip.Is6() && network != "tcp4"
}

func checkNetwork(network string) error {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return net.UnknownNetworkError(network)
	}
	return nil
}
