package rig

import (
	"cmp"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// PeerQPN is the QP that a [Peer] plays.
const PeerQPN = 0x77

// A Peer is a device without a protocol: a test sends and receives its packets.
type Peer struct {
	t        testing.TB
	link     link.Link
	target   verbs.Endpoint
	outbox   []link.Packet // guarded by the link's lock
	received chan wire.Packet
}

// NewPeer returns a peer on n that sends to target.
func NewPeer(t testing.TB, n Net, target verbs.Endpoint) *Peer {
	t.Helper()
	l, err := n.Attach(link.Request{Addr: netip.MustParseAddrPort(n.Addr), Counters: &stats.Set{}})
	require.NoError(t, err)
	p := &Peer{t: t, link: l, target: target, received: make(chan wire.Packet, 1024)}
	l.Start(peerEngine{p})
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return p
}

// Addr returns the peer's address.
func (p *Peer) Addr() netip.AddrPort { return p.link.Info().Addr }

// Send sends packets, filling in the P_Key and destination QP where they are zero.
func (p *Peer) Send(packets ...wire.Packet) {
	p.link.Lock()
	for _, packet := range packets {
		packet.PKey, packet.DestQP = cmp.Or(packet.PKey, wire.DefaultPKey), cmp.Or(packet.DestQP, uint32(p.target.QPN))
		p.outbox = append(p.outbox, link.Packet{Packet: packet, To: p.target.Addr})
	}
	p.link.Unlock()
	p.link.Kick()
}

// Expect waits for the next packets, which must be those in want but for the
// bytes of their payloads, and returns the last. To show that the device has
// been silent, draw an answer from it and expect that.
func (p *Peer) Expect(why string, want ...wire.Packet) (got wire.Packet) {
	p.t.Helper()
	for _, w := range want {
		select {
		case got = <-p.received:
		case <-time.After(Patience):
			require.FailNow(p.t, "no packet", "%s: want %v", why, &w)
		}
		w.DestQP = PeerQPN
		require.Equal(p.t, w.String(), got.String(), why)
	}
	return got
}

type peerEngine struct{ *Peer }

func (peerEngine) Expire(link.Instant)              {}
func (peerEngine) Deadline() link.Instant           { return link.Never }
func (peerEngine) SendFailed(netip.AddrPort, error) {}
func (peerEngine) Testify(uint32) error             { return nil }

func (e peerEngine) Receive(_ link.Instant, _ netip.AddrPort, packets []link.Packet) bool {
	for _, p := range packets {
		p.Payload = slices.Clone(p.Payload)
		e.received <- p.Packet
	}
	return false
}

func (e peerEngine) Fill(_ link.Instant, out *link.Batch) bool {
	out.Packets, e.outbox = append(out.Packets, e.outbox...), nil
	return false
}
