package main

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(a, b *verbstest.End) {
	a.Post(a.WR(1, verbs.OpWrite, 8, b))
	a.Done(1)
}

// The two snippets of docs/congestion.md.
func TestCongestion(t *testing.T) {
	a, b := verbstest.NewPair(t, &verbstest.Config{Model: sim.Switch(100*sim.Gbps, time.Microsecond, sim.PFC|sim.ECN)})
	write(a, b)

	link := sim.Link{Rate: 100 * sim.Gbps, Delay: time.Microsecond}
	model := &sim.Model{
		Link: link,
		Racks: []sim.Rack{
			{Hosts: netip.MustParsePrefix("10.0.1.0/24"), Uplink: link},
			{Hosts: netip.MustParsePrefix("10.0.2.0/24"), Uplink: link},
		},
		Policy:  sim.TailDrop,
		Classes: map[verbs.TrafficClass]sim.Policy{104: sim.PFC | sim.ECN},
	}
	dev, err := verbs.Open("10.0.2.1", &verbs.Config{Network: sim.New(&sim.Config{Model: model})})
	check(t, err)
	check(t, dev.Close())
}

// The snippet of docs/connections.md.
func TestConnections(t *testing.T) {
	net, ctx := verbstest.NewNet(t, nil), t.Context()
	a, b := net.NewEnd(), net.NewEnd()
	dev, qp, server := b.Dev, b.QP, b.Dev.Addr()

	l, err := cm.Listen(dev, 7471, nil) // server
	check(t, err)
	defer l.Close()
	connected := make(chan error, 1)
	go func(qp *verbs.QP) {
		_, err := cm.Connect(ctx, qp, cm.Addr{Device: server, Port: 7471}, nil) // client
		connected <- err
	}(a.QP)
	r, err := l.Next(ctx)
	check(t, err)
	conn, err := r.Accept(qp, nil)
	check(t, err)
	defer conn.Close()
	check(t, <-connected)
	write(a, b)
}

// The snippets of docs/differences.md and docs/counters.md.
func Example_openAndCount() {
	addr := "127.0.0.1:0"
	dev, err := verbs.Open(addr, &verbs.Config{
		DeferKeyErrors: true,                    // a bad lkey fails the completion, not the post
		Limits:         verbs.Limits{MaxSGE: 4}, // your card's limits
	})
	if err != nil {
		panic(err)
	}
	defer dev.Close()
	fmt.Println(dev.Counters()["resent_pkts"])
	// Output: 0
}
