package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/goroce/goroce/bench/internal/perftest"
	"github.com/goroce/goroce/verbs"
)

// againstStock runs the command's one spec with stock perftest as the other end.
func (c *command) againstStock(ctx context.Context, w io.Writer) (err error) {
	conn, err := c.meetStock(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	s, peer := c.plan[0].specs[0], ipOf(conn.RemoteAddr())
	// Given no port, the device takes 4791, the only one that a stock peer sends to.
	dev, _, err := openVerbsAt(ipOf(conn.LocalAddr()).String(), s, nil, verbs.Limits{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()

	sum := tally{ops: uint64(s.Iters)}
	config := perftest.Config{
		Test: perftest.Tests[s.Test], Client: c.remote != "", MTU: min(s.MTU, dev.Port().ActiveMTU), Peer: peer, Lap: sum.trips.add,
	}
	config.Size, config.Iters = int(s.Size), s.Iters
	ran, err := perftest.Run(ctx, conn, dev, config)
	if err != nil {
		return fmt.Errorf("%s against perftest at %v: %w", s.Test, peer, cmp.Or(context.Cause(ctx), err))
	}
	s.MTU, sum.elapsed, sum.cost.Resent = ran.MTU, ran.Elapsed, resentPackets(dev)
	if !config.Client {
		return c.printer(w).print("", served{s})
	}
	r := newResult(s, find(tests, s.Test).kind, &sum)
	r.AllocsPerOp = nil // not counted
	return c.printer(w).print("", r)
}

// meetStock makes the TCP connection. As a server it takes one client, like perftest.
func (c *command) meetStock(ctx context.Context) (net.Conn, error) {
	if c.remote != "" {
		return dial(ctx, c.remote)
	}
	l, err := c.announce(ctx)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.Accept()
}

// served is the outcome of a server for perftest. The figures are the client's.
type served struct{ spec }

func (served) heading() string { return "" }

func (s served) rows() string {
	return fmt.Sprintf("served %s: %d iterations of %v at MTU %d\n", s.Test, s.Iters, s.Size, s.MTU)
}
