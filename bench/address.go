package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

const (
	defaultPort = "18515" // perftest's
	// meetingLimit bounds the making of a connection, and then its first messages.
	meetingLimit = 10 * time.Second
)

// withPort completes the value of a flag that names a host and perhaps a port.
func withPort(flag, value string) (string, error) {
	host, port, err := net.SplitHostPort(value)
	if err != nil {
		host, port = strings.Trim(value, "[]"), defaultPort
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
		return "", fmt.Errorf("-%s is %q, and must be a host with or without a port, such as 192.0.2.1 or 192.0.2.1:%s", flag, value, defaultPort)
	}
	return net.JoinHostPort(host, port), nil
}

func ipOf(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap() }

func dial(ctx context.Context, addr string) (net.Conn, error) {
	return (&net.Dialer{Timeout: meetingLimit}).DialContext(ctx, "tcp", addr)
}

// announce listens where -listen says until ctx ends, and says so.
func (c *command) announce(ctx context.Context) (net.Listener, error) {
	addr, err := net.ResolveTCPAddr("tcp", c.listen)
	if err != nil {
		return nil, err
	}
	family := "tcp6" // with plain "tcp", 0.0.0.0 would take IPv6 too
	if addr.IP.To4() != nil {
		family = "tcp4"
	}
	l, err := net.ListenTCP(family, addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = l.Close() })
	c.log.say("listening on %v", l.Addr())
	return l, nil
}
