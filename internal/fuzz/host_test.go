package fuzz

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/wire"
)

// A host is an address on the fabric that sends what it is told to, and keeps what
// it receives. Unlike a verbstest.Peer, it can be asked without waiting.
type host struct {
	addr   netip.AddrPort
	link   *link.Link
	outbox []link.Packet

	// Since the world last settled.
	sent     []delivery
	received []wire.Packet // guarded by the link
}

// A delivery is a packet for the device.
type delivery struct {
	wire.Packet
	from *host
}

func newHost(t *testing.T, network transport.Network, addr string) *host {
	h := &host{addr: netip.MustParseAddrPort(addr)}
	h.link = must(network.Attach(link.Request{Addr: h.addr}))
	h.link.Start(h)
	t.Cleanup(func() { require.NoError(t, h.link.Close()) })
	return h
}

// send gives the device one batch, or if group is set, sends it there. Packets are
// encoded on the way, so that they have only what a socket could deliver.
func (w *world) send(h *host, group *netip.AddrPort, packets ...wire.Packet) {
	to := w.dev.Addr()
	if group != nil {
		to = *group
	}
	path := link.NewPath(h.addr, to)
	h.link.Lock()
	defer h.link.Run()
	for _, p := range packets {
		if p.Parse(p.Append(nil)) == nil {
			w.note("  %v sends %v", h.addr, &p)
			h.outbox, h.sent = append(h.outbox, link.Packet{Packet: p, Path: &path}), append(h.sent, delivery{p, h})
		}
	}
}

func (h *host) takeReceived() (received []wire.Packet) {
	h.link.Lock()
	defer h.link.Unlock()
	received, h.received = h.received, nil
	return received
}

func (*host) Expire(link.Instant)              {}
func (*host) Deadline() link.Instant           { return link.Never }
func (*host) Sent()                            {}
func (*host) Notify(link.Instant, link.Notice) {}

func (h *host) Receive(_ link.Instant, packets []link.Packet) bool {
	const storm = 50_000 // minutes of honest retries come to a few thousand
	for _, p := range packets {
		p.Payload = slices.Clone(p.Payload)
		h.received = append(h.received, p.Packet)
	}
	if len(h.received) > storm {
		panic("the device does not stop sending: " + h.received[storm].String())
	}
	return false
}

func (h *host) Fill(_ link.Instant, out *link.Batch) bool {
	out.Packets, h.outbox = append(out.Packets, h.outbox...), nil
	return false
}
