package verbstest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/address"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/mailbox"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// A Peer is a device without a protocol, for testing an implementation of RoCE:
// the test sends each of its packets, and says which it expects. The peer adds the
// ICRC, and checks it. To test something other than goroce, give the network
// a Config.Network of sockets and a Config.Addr on port 4791.
//
// A Peer comes from [Net.NewPeer], and is for the test's goroutine. Packets wait for it
// in a queue without a limit. It ignores the probes by which a goroce device asks
// whether its peer is still there.
type Peer struct {
	// Target is where packets go. Only its Addr and QPN count.
	Target verbs.Endpoint
	// QPN is that of the QP that the peer plays, 0x77 at first.
	QPN verbs.QPN

	net    *Net
	link   *link.Link
	outbox []link.Packet // guarded by the gate
	inbox  *mailbox.Box[wire.Packet, struct{}]
}

// NewPeer returns a peer that sends to target, and closes with the test.
func (n *Net) NewPeer(target verbs.Endpoint) *Peer {
	n.test().Helper()
	p := &Peer{Target: target, QPN: 0x77, net: n, inbox: mailbox.New[wire.Packet, struct{}](func(wire.Packet) bool { return false })}
	addr, err := address.Parse(n.NextAddr())
	n.must(err)
	p.link, err = n.network.Attach(link.Request{Addr: addr})
	n.must(err)
	p.link.Start(peerEngine{p})
	n.t.Cleanup(func() { n.must(p.link.Close()) })
	return p
}

// Endpoint returns what the other side connects to. Its first PSN is 0; set the
// result's to play another.
func (p *Peer) Endpoint() verbs.Endpoint {
	if !p.made() {
		return verbs.Endpoint{}
	}
	return verbs.Endpoint{Addr: p.link.Addr, QPN: p.QPN, MTU: p.link.MTU, ReadDepth: 16}
}

// Send sends packets as they are, but for a P_Key or a destination QP of zero.
// It copies their payloads, and does not wait. For a bad ICRC, use fault.Corrupt.
func (p *Peer) Send(packets ...wire.Packet) {
	p.test().Helper()
	to := link.Canonical(p.Target.Addr)
	p.net.require(to.IsValid(), "the peer's Target has no Addr")
	p.net.require(p.Target.QPN <= wire.MulticastQP, "the peer's Target.QPN is %v, and a QPN has 24 bits", p.Target.QPN)
	for i := range packets {
		err := checkPacket(&packets[i])
		p.net.require(err == nil, "Send: packet %d %v", i, err)
	}
	path := link.Path{Flow: wire.Flow{Src: p.link.Addr, Dst: to}} // not capable of ECN, since the peer heeds no CNP
	p.link.Lock()
	defer p.link.Run()
	for _, packet := range packets {
		packet.PKey, packet.DestQP = cmp.Or(packet.PKey, wire.DefaultPKey), cmp.Or(packet.DestQP, uint32(p.Target.QPN))
		packet.Payload = slices.Clone(packet.Payload)
		p.outbox = append(p.outbox, link.Packet{Packet: packet, Path: &path})
	}
}

func (p *Peer) take(timeout time.Duration) (wire.Packet, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return p.inbox.Take(ctx, p.link)
}

func (p *Peer) next(wanted string) wire.Packet {
	p.net.t.Helper()
	got, err := p.take(p.net.opts.Timeout)
	if err != nil {
		if bad := p.link.Counters.Load(stats.DropICRC); bad > 0 {
			wanted += fmt.Sprintf(" (%d had a wrong ICRC)", bad)
		}
		p.net.timedOut(wanted)
	}
	return got
}

// Next waits for the next packet, whatever it is, and fails the test if none comes in time.
func (p *Peer) Next() wire.Packet {
	p.test().Helper()
	return p.next("packet")
}

// Expect waits for the next packets, which must be those in want, and returns the
// last. why goes into the failure. Packets are alike if they print alike and have
// the same payload; a destination QP of zero stands for the peer's.
func (p *Peer) Expect(why string, want ...wire.Packet) (got wire.Packet) {
	t := p.test()
	t.Helper()
	p.net.require(len(want) > 0, "Expect: want has no packet; for none, call ExpectSilence")
	for _, w := range want {
		w.DestQP = cmp.Or(w.DestQP, uint32(p.QPN))
		got = p.next(fmt.Sprintf("%v (%s)", &w, why))
		switch {
		case got.String() != w.String():
			t.Fatalf("verbstest: %s\nwant %v\ngot  %v", why, &w, &got)
		case !bytes.Equal(got.Payload, w.Payload):
			i := 0
			for i < min(len(got.Payload), len(w.Payload)) && got.Payload[i] == w.Payload[i] {
				i++
			}
			t.Fatalf("verbstest: %s\nthe payload of %v differs from byte %d on\nwant %.16x\ngot  %.16x", why, &got, i, w.Payload[i:], got.Payload[i:])
		}
	}
	return got
}

// ExpectSilence fails the test if a packet has come, or comes within d.
func (p *Peer) ExpectSilence(why string, d time.Duration) {
	p.test().Helper()
	p.net.require(d >= 0, "ExpectSilence: d is negative (%v)", d)
	got, err := p.take(d)
	p.net.require(errors.Is(err, context.DeadlineExceeded), "%s\nwant silence\ngot  %v", why, &got)
}

type peerEngine struct{ *Peer }

func (peerEngine) Expire(link.Instant)              {}
func (peerEngine) Deadline() link.Instant           { return link.Never }
func (peerEngine) Sent()                            {}
func (peerEngine) Notify(link.Instant, link.Notice) {}

func (e peerEngine) Receive(_ link.Instant, packets []link.Packet) bool {
	for _, p := range packets {
		if p.Detach() == nil && !mad.IsProbe(&p.Packet) {
			e.inbox.Put(p.Packet)
		}
	}
	return false
}

func (e peerEngine) Fill(_ link.Instant, out *link.Batch) bool {
	out.Packets, e.outbox = append(out.Packets, e.outbox...), nil
	return false
}
