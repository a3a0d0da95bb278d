package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/goroce/goroce/verbs"
)

// Protocol is the version of the protocol between hosts, with the queues and buffers
// that both ends derive from a spec. Raise it when either changes.
const Protocol = 3

// Serve serves one client at a time on addr until ctx ends. Each measurement gets a
// process of its own, so whatever a client does ends with its connection.
func (r *Runner) Serve(ctx context.Context, addr string) error {
	local, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	family := "tcp6" // with plain "tcp", 0.0.0.0 would take IPv6 too
	if local.IP.To4() != nil {
		family = "tcp4"
	}
	l, err := net.ListenTCP(family, local)
	if err != nil {
		return fmt.Errorf("-listen needs an address of this host and a free port: %w", err)
	}
	defer l.Close()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	r.Log.Printf("listening on %v", l.Addr())
	for {
		conn, err := l.Accept()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		r.Log.Printf("serving %v", conn.RemoteAddr())
		if err := r.relay(ctx, conn); err != nil {
			r.Log.Printf("%v: %v", conn.RemoteAddr(), err)
			_, _ = fmt.Fprintln(conn, failurePrefix+strings.ReplaceAll(err.Error(), "\n", "; ")) // it may have gone
		}
		_ = conn.Close() // nothing more is owed to it
	}
}

// relay starts a server, and copies between it and the client until either has gone.
func (r *Runner) relay(ctx context.Context, client net.Conn) error {
	server, err := startChild(orders{Profiles: r.Profiles.forNextServer(), Local: hostOf(client.LocalAddr()), Client: hostOf(client.RemoteAddr())})
	if err != nil {
		return err
	}
	hangUp := func() {
		_ = client.SetWriteDeadline(time.Now().Add(time.Second)) // fails only once it is closed
		_ = server.Close()                                       // the last call reports it
	}
	defer context.AfterFunc(ctx, hangUp)()
	go func() {
		_, _ = io.Copy(server, client) // the server's exit says more
		hangUp()
	}()
	_, _ = io.Copy(client, server) // likewise
	return errors.Join(server.Close(), client.SetWriteDeadline(time.Now().Add(time.Second)))
}

// hostOf returns the host of a TCP address.
func hostOf(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap() }

// dial attaches e to the listener that -connect names, and fits the MTU to both hosts' links.
func (r *Runner) dial(e *env) error {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(e.ctx, "tcp", r.Remote)
	if err != nil {
		return fmt.Errorf("-connect needs a server that is listening already: %w", err)
	}
	e.local, e.peerHost = netip.AddrPortFrom(hostOf(conn.LocalAddr()), 0), hostOf(conn.RemoteAddr())
	e.attachServer(conn, conn.Close)
	mtu := e.greet()
	if !r.ExactMTU {
		e.Spec.MTU = min(e.Spec.MTU, mtu)
	}
	return checkMTU(e.Spec.MTU, mtu)
}

// A greeting opens the protocol between hosts, in both directions.
type greeting struct {
	Protocol int       `json:"goroce_bench"`
	MTU      verbs.MTU `json:"mtu"` // the largest that the host's link carries
}

// greet exchanges greetings, and returns the largest MTU that suits both hosts.
func (e *env) greet() verbs.MTU {
	dev, err := verbs.Open(e.local.String(), nil)
	ours, theirs := greeting{Protocol, dev.Port().ActiveMTU}, greeting{}
	e.record(cmp.Or(err, dev.Close()))
	defer e.abortAfter(connectTimeout, "no greeting: the other end is busy, or is not bench").Stop()
	e.Call(ours, &theirs)
	if theirs.Protocol != Protocol {
		e.record(fmt.Errorf("the other end speaks version %d of bench's protocol, and this one %d: build both from the same source",
			theirs.Protocol, Protocol))
	}
	return min(ours.MTU, theirs.MTU)
}

// admit gives e the spec of a client on another host, if it is one that may be served.
func (e *env) admit() {
	mtu := e.greet()
	defer e.abortAfter(connectTimeout, "no request").Stop()
	e.Receive(&e.Spec)
	e.record(CheckRequest(e.Spec, mtu))
}

// DefaultPort is perftest's.
const DefaultPort = "18515"

// ListenAddress reads a host and perhaps a port, and returns both. It never takes a
// missing host for every address, since a listener serves anybody.
func ListenAddress(text string) (string, error) {
	const examples = "such as 192.0.2.1, 192.0.2.1:" + DefaultPort + " or [2001:db8::1]:" + DefaultPort
	text = strings.TrimSpace(text)
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		host, portText = text, DefaultPort
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			host = text[1 : len(text)-1]
		}
	}
	_, notIP := netip.ParseAddr(host)
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case strings.Trim(host, "0123456789") == "": // nothing, or a port alone
		return "", errors.New("it has no host: want an address " + examples)
	case notIP != nil && (strings.ContainsAny(text, "/ \t") || strings.ContainsAny(host, ":[]%") || strings.Trim(host, "0123456789.") == ""):
		return "", errors.New("want a host name or an IP address, and perhaps a port, " + examples)
	case err != nil:
		return "", fmt.Errorf("the port is %q, and must be a number up to 65535", portText)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// RemoteAddress is ListenAddress for -connect.
func RemoteAddress(text string) (string, error) {
	addr, err := ListenAddress(text)
	if strings.HasSuffix(addr, ":0") {
		err = errors.New("the port is 0: give the one that the listener printed")
	}
	return addr, err
}
