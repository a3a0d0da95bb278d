package rsocket

import (
	"context"
	"net"
	"net/netip"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// Dial connects from dev to addr, which is "host:port" as for net.Dial. The
// addresses of a name that are of dev's IP version are tried in turn, and an empty
// host means dev's own address. ctx has no hold on the connection once it is made.
// cfg may be nil.
func Dial(ctx context.Context, dev *verbs.Device, addr string, cfg *Config) (*Conn, error) {
	fail := &net.OpError{Op: "dial", Net: network}
	settled, err := settle(dev, cfg)
	if err == nil && ctx == nil {
		err = invalid("ctx is nil")
	}
	var (
		ips  []netip.Addr
		port uint16
	)
	if err == nil {
		ips, port, err = resolve(ctx, dev.Addr().Addr(), addr)
	}
	fail.Err = err
	for _, ip := range ips {
		to := cm.Addr{Device: netip.AddrPortFrom(ip.Unmap(), settled.PeerUDPPort), Port: port}
		c, err := connect(ctx, dev, to, settled)
		if err == nil {
			return c, nil
		}
		if fail.Err == nil {
			fail.Addr, fail.Err = netAddr(to), callError(err)
		}
	}
	return nil, fail
}

// resolve returns at least one address, or an error.
func resolve(ctx context.Context, local netip.Addr, addr string) (ips []netip.Addr, port uint16, err error) {
	host, service, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, 0, err
	}
	number, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, 0, err
	}
	switch ip, notLiteral := netip.ParseAddr(host); {
	case host == "":
		ips = []netip.Addr{local}
	case notLiteral == nil:
		ips = []netip.Addr{ip}
	case local.Is4():
		ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	default:
		ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip6", host)
	}
	return ips, uint16(number), err
}

func connect(ctx context.Context, dev *verbs.Device, to cm.Addr, cfg Config) (*Conn, error) {
	c, err := newConn(dev, cfg)
	if err != nil {
		return nil, err
	}
	var peer hello
	link, err := cm.Connect(ctx, c.ep.qp, to, cfg.params(c.ep.hello()))
	if err == nil {
		peer, err = parseHello(link.PeerParams().Data)
	}
	if err != nil {
		c.ep.close() // which disconnects too
		return nil, err
	}
	c.start(link, peer)
	return c, nil
}

// A Dialer is [Dial] in the shape that other packages ask for:
//
//	d := &rsocket.Dialer{Device: dev}
//	client := &http.Client{Transport: &http.Transport{DialContext: d.DialContext}}
type Dialer struct {
	Device *verbs.Device
	Config Config
}

// DialContext calls [Dial]. It stands in for the networks "tcp", "tcp4" and "tcp6";
// whichever is named, the device decides the IP version.
func (d *Dialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, &net.OpError{Op: "dial", Net: network, Err: net.UnknownNetworkError(network)}
	}
	c, err := Dial(ctx, d.Device, addr, &d.Config)
	if err != nil {
		return nil, err
	}
	return c, nil
}
