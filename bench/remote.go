package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/goroce/goroce/verbs"
)

// protocol numbers the conversation between hosts, with the shapes that both ends
// derive from a spec. Raise it when either changes.
const protocol = 1

// A greeting opens the conversation between hosts, in both directions.
type greeting struct {
	Protocol int       `json:"goroce_bench"`
	MTU      verbs.MTU `json:"mtu"` // the largest that the host's link carries
}

// greet exchanges greetings, and returns the largest MTU that suits both hosts.
func greet(ctx context.Context, c *control, local netip.Addr) (verbs.MTU, error) {
	dev, err := verbs.Open(netip.AddrPortFrom(local, 0).String(), nil)
	if err != nil {
		return 0, err
	}
	ours := greeting{protocol, dev.Port().ActiveMTU}
	if err := cmp.Or(dev.Close(), c.send(ours)); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, meetingLimit,
		fmt.Errorf("no greeting in %v: the other end is busy, or is perftest and needs -perftest here", meetingLimit))
	defer cancel()
	line, err := c.next(ctx)
	var theirs greeting
	switch {
	case err != nil:
		return 0, err
	case json.Unmarshal(line, &theirs) != nil || theirs.Protocol == 0:
		return 0, fmt.Errorf("the other end is not bench: it sent %.40q", line)
	case theirs.Protocol != protocol:
		return 0, fmt.Errorf("the other end speaks version %d of bench's protocol, and this one %d: build both from the same source",
			theirs.Protocol, protocol)
	}
	return min(ours.MTU, theirs.MTU), nil
}

// converse returns a control on conn, and calls abort when the other end has gone.
func converse(ctx context.Context, abort context.CancelCauseFunc, conn net.Conn) *control {
	c := newControl(conn)
	c.longest = longestRemoteLine
	context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now().Add(time.Second)) })
	go func() { abort(cmp.Or(c.listen(ctx, conn), errHungUp)) }()
	return c
}

// A remote is a server on another host, which started with -listen.
type remote struct {
	conversation
	conn net.Conn
	mtu  verbs.MTU // the largest that suits both hosts
}

func (r *remote) close() error { return r.conn.Close() }

// call connects to the listener and greets it.
func (g *rig) call(ctx context.Context, abort context.CancelCauseFunc) (*remote, error) {
	conn, err := dial(ctx, g.remote)
	if err != nil {
		return nil, err
	}
	r := &remote{conversation: conversation{converse(ctx, abort, conn)}, conn: conn}
	if r.mtu, err = greet(ctx, r.control, ipOf(conn.LocalAddr())); err != nil {
		_ = conn.Close() // the greeting's error says more
		return nil, fmt.Errorf("greet %s: %w", g.remote, err)
	}
	return r, nil
}

// startServer returns a server that is waiting to be told its test. It calls
// abort, which must end ctx, when the server has gone.
func (g *rig) startServer(ctx context.Context, abort context.CancelCauseFunc) (distantServer, error) {
	if g.remote == "" {
		return g.startPeer(ctx, abort)
	}
	return g.call(ctx, abort)
}

// fitToRemote gives the plan this host's address, and an MTU that both links carry.
func (c *command) fitToRemote(ctx context.Context) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	r, err := c.call(ctx, abort)
	if err != nil {
		return err
	}
	defer r.conn.Close()
	for _, sec := range c.plan {
		for i := range sec.specs {
			s := &sec.specs[i]
			if s.MTU > r.mtu && c.has("mtu") {
				return errMTU(s.MTU, r.mtu)
			}
			s.MTU, s.local = min(s.MTU, r.mtu), ipOf(r.conn.LocalAddr())
		}
	}
	return nil
}

func errMTU(asked, most verbs.MTU) error {
	return fmt.Errorf("-mtu is %d, but the link of one of the hosts carries only %d", asked, most)
}

// crossesHosts reports whether s can have its server on another host. The plain
// UDP baselines cannot: they would wait for ever for a lost datagram.
func (s spec) crossesHosts() bool {
	t := findAny(s.Test)
	switch {
	case t == nil || t.server == nil && t.kind != lifetime:
		return false
	case find(baselines, s.Test) != nil:
		return s.Net == netTCP && s.Test != "udp_lat" && s.Test != "udp_bw"
	}
	return s.Net == netUDP
}
