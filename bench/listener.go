package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/goroce/goroce/verbs"
)

// What a client may ask of a listener. They keep its server within a few hundred MiB.
const (
	remoteBytes       = 64 * mib // in a message, in a receive buffer, or in all of connect's buffers
	remoteQPs         = 1 << 14
	remoteRequests    = 1 << 16
	longestRemoteLine = 128 * remoteQPs // a card with that many QPs
)

// serveHosts serves one client at a time until ctx ends. Each measurement gets a
// process of its own, so whatever a client does ends with its connection.
func (c *command) serveHosts(ctx context.Context) error {
	l, err := c.announce(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	for {
		conn, err := l.Accept()
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if err := c.serveHost(ctx, conn); err != nil {
			c.log.say("%v: %v", conn.RemoteAddr(), err)
		}
	}
}

func (c *command) serveHost(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	client := converse(ctx, abort, conn)
	h, err := admit(ctx, abort, client, conn)
	if errors.Is(err, errHungUp) {
		return nil // it came for the greeting alone
	}
	if err == nil {
		c.log.say("%v: %s of %v", conn.RemoteAddr(), h.Spec.Test, h.Spec.Size)
		err = c.relay(ctx, client, h)
	}
	if err != nil {
		_ = client.sendFailure(err) // it may have gone
	}
	return err
}

// admit returns the client's request, if it is one that may be served.
func admit(ctx context.Context, abort context.CancelCauseFunc, client *control, conn net.Conn) (h hello, err error) {
	local := ipOf(conn.LocalAddr())
	mtu, err := greet(ctx, client, local)
	if err != nil {
		return h, err
	}
	defer time.AfterFunc(meetingLimit, func() { abort(fmt.Errorf("no request in %v", meetingLimit)) }).Stop()
	if err := client.receive(ctx, &h); err != nil {
		return h, err
	}
	h.Local = local
	return h, cmp.Or(h.Spec.validateRemote(mtu), h.Card.checkHost(ipOf(conn.RemoteAddr())))
}

// relay starts a server, and passes lines between it and the client until either has gone.
func (g *rig) relay(ctx context.Context, client *control, h hello) error {
	// A client's going must not kill the server, which may have profiles to write.
	serving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	p, err := g.startPeer(serving, stop)
	if err != nil {
		return err
	}
	// Closing also ends a write to a server that has stopped reading.
	defer context.AfterFunc(ctx, func() { _ = p.close() })()
	for err = p.control.send(h); err == nil; {
		select {
		case line := <-client.lines:
			err = p.control.sendLine(line)
		case line := <-p.control.lines:
			err = client.sendLine(line)
		case <-serving.Done():
			err = errHungUp
		}
	}
	return p.close()
}

// validateRemote checks a spec that came from the network.
func (s spec) validateRemote(mtu verbs.MTU) error {
	if !s.crossesHosts() {
		return fmt.Errorf("the test %q over %q does not run between hosts", s.Test, s.Net)
	}
	t, checked := findAny(s.Test), s
	if s.overRsocket() || s.Net == netTCP { // these have no QPs of their own
		checked.MTU, checked.QPs, checked.Chain = verbs.MTU256, 1, 1
	}
	err, bytes := checked.validate(t), s.Size
	if t.kind == lifetime {
		err, bytes = s.validateConnect(), s.Size*byteSize(s.buffers())
	}
	switch {
	case err != nil:
		return err
	case s.MTU > mtu:
		return errMTU(s.MTU, mtu)
	case bytes > remoteBytes || s.RcvBuf > remoteBytes:
		return fmt.Errorf("a listener allows buffers of at most %v: lower -size or -rcvbuf", remoteBytes)
	case s.QPs > remoteQPs || s.Conns > remoteQPs || s.QPs*s.Chain > remoteRequests:
		return fmt.Errorf("a listener allows at most %d QPs, and %d for -qps times -chain", remoteQPs, remoteRequests)
	case s.Procs > maxProcs:
		return fmt.Errorf("-procs is %d, and must be at most %d", s.Procs, maxProcs)
	}
	return nil
}

// checkHost keeps a client from aiming the server's packets at a third host.
func (c card) checkHost(client netip.Addr) error {
	addrs := []netip.Addr{c.Socket.Addr()}
	for _, qp := range c.QPs {
		addrs = append(addrs, qp.Addr.Addr())
	}
	for _, addr := range addrs {
		if addr.IsValid() && addr.Unmap().WithZone("") != client.WithZone("") {
			return fmt.Errorf("the client calls from %v but names %v; RoCE does not cross NAT", client, addr)
		}
	}
	return nil
}
