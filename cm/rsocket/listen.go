package rsocket

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// Listen listens on a port of dev; port 0 picks a free one. The ports are the
// connection manager's, and apart from those of TCP and UDP. cfg may be nil. So may dev, to
// listen on all the host's addresses as [ListenAddr] does.
//
// Listen does not wait. It fails with syscall.EADDRINUSE if the port is taken. The
// caller must close the listener, or else its device.
func Listen(dev *verbs.Device, port uint16, cfg *Config) (*Listener, error) {
	settled, err := settle(dev, cfg)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	if dev == nil {
		return listenShared("tcp", netip.Addr{}, port, settled)
	}
	requests, err := cm.Listen(dev, port, nil)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: netAddr(cm.Addr{Device: dev.Addr(), Port: port}), Err: translate(err)}
	}
	return newListener([]binding{{dev: dev, requests: requests}}, settled), nil
}

// ListenAddr takes the place of net.Listen for the networks "tcp", "tcp4" and "tcp6". Without a
// host, it listens on all the addresses that this host has now, but for link-local ones.
//
// It needs no device: the process opens one at each address, and closes it after its last
// listener and connection. A device has UDP port 4791, so only one process at a time can listen
// at an address, and none while another process is connected from it to another host. With port 0
// another UDP port will do, and [Listener.Addr] then names that.
func ListenAddr(network, addr string) (net.Listener, error) {
	var ips []netip.Addr
	var port uint16
	err := checkNetwork(network)
	if err == nil {
		ips, port, _, err = split(context.Background(), netip.IPv6Unspecified(), network, addr, wire.Port)
	}
	i := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.IsUnspecified() || suits(network, ip) })
	if err == nil && i < 0 {
		err = invalid("addr is %q, which has no address for %s", addr, network)
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	if ips[i] == netip.IPv4Unspecified() {
		network = "tcp4"
	}
	cfg, _ := settle(nil, nil) // the defaults are good
	l, err := listenShared(network, ips[i], port, cfg)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// listenShared takes a wildcard, or no address, for all of those that suit the network.
func listenShared(suiting string, ip netip.Addr, port uint16, cfg Config) (*Listener, error) {
	const mostTries = 16 // to find a port that is free at every address
	var err error
	ips := []netip.Addr{ip}
	if !ip.IsValid() || ip.IsUnspecified() {
		ips, err = hostAddrs(suiting)
	}
	for tries := 1; err == nil || port == 0 && errors.Is(err, verbs.ErrAddrInUse) && tries <= mostTries; tries++ {
		var bindings []binding
		bindings, err = bindAll(ips, port)
		if err == nil {
			return newListener(bindings, cfg), nil
		}
	}
	return nil, &net.OpError{Op: "listen", Net: network, Addr: &net.TCPAddr{IP: ip.AsSlice(), Port: int(port)}, Err: translate(err)}
}

// A binding is a listener's port on one device.
type binding struct {
	dev      *verbs.Device
	shared   *sharedDevice // or nil
	requests *cm.Listener
}

func bindAll(ips []netip.Addr, port uint16) (all []binding, err error) {
	udpPorts := []uint16{wire.Port}
	if port == 0 {
		udpPorts = append(udpPorts, 0)
	}
	for i, ip := range ips {
		var b binding
		b.shared, err = acquire(ip, udpPorts...)
		if errors.Is(err, verbs.ErrAddrNotLocal) && (len(all) > 0 || i < len(ips)-1) { // as while its link is down
			continue
		}
		if err == nil {
			b.dev = b.shared.Device
			b.requests, err = cm.Listen(b.dev, port, nil)
		}
		all = append(all, b)
		if err != nil {
			for _, b := range all {
				_ = b.requests.Close() // the last has none
			}
			releaseAll(all)
			return nil, err
		}
		port = b.requests.Addr().Port
	}
	return all, nil
}

// releaseAll returns once the devices that nothing else uses have closed.
func releaseAll(bindings []binding) {
	for _, b := range bindings {
		if closed := b.shared.release(); closed != nil {
			<-closed
		}
	}
}
