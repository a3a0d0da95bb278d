package qp

import (
	"math/rand/v2"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/internal/timers"
	"github.com/goroce/goroce/transport/wire"
)

// QP1 is a device's management QP, which carries MADs. It gives the connection manager what
// an ordinary QP could not: a place in each peer's window, and timers on the engine's heap.
// Its methods need the gate.
type QP1 struct {
	dev     *Device
	handler func(now link.Instant, back wire.Flow, data []byte)
	queue   fifo.Queue[*queuedMAD]
	psn     wire.PSN
	rand    *rand.Rand // for what a forged answer would have to guess

	nextKeepAlive link.Instant // the first turn that no connection has taken
}

type queuedMAD struct {
	path link.Path
	data [mad.Size]byte
}

// A Timer calls its Owner with the gate held.
type Timer = timers.Timer[func(now link.Instant)]

// QP1 returns the device's management QP.
func (d *Device) QP1() *QP1 { return &d.qp1 }

func (m *QP1) init(d *Device) {
	m.dev, m.rand = d, rand.New(rand.NewPCG(d.link.Seed, '1'))
	m.psn = wire.NewPSN(m.rand.Uint32())
}

// Handle has handler given the MADs that arrive, which are borrowed. Answers take the flow back.
func (m *QP1) Handle(handler func(now link.Instant, back wire.Flow, data []byte)) {
	m.handler = handler
}

// Send sends a MAD that awaits no answer, outside the window. It reports false, and sends
// nothing, if a flood has left too many waiting.
func (m *QP1) Send(flow wire.Flow, class wire.TrafficClass, data *[mad.Size]byte) bool {
	const mostQueued = 1 << 13
	if m.queue.Len() == mostQueued {
		return false
	}
	m.queue.Push(&queuedMAD{link.Path{Flow: flow, Marking: link.NewMarking(class, 0)}, *data})
	return true
}

// Flush sends now what Send has queued, and the ACKs that are due. It must not be called
// from within the engine.
func (m *QP1) Flush() {
	for {
		before := m.queue.Len()
		m.dev.link.Flush()
		if left := m.queue.Len(); left == 0 || left == before { // a closed link takes none
			return
		}
	}
}

// SetTimer makes t fire at the given instant; link.Never stops it.
func (m *QP1) SetTimer(t *Timer, at link.Instant) {
	m.dev.timers.Stop(t)
	m.dev.timers.Advance(t, at)
}

func (m *QP1) add(out *link.Batch, path *link.Path, data *[mad.Size]byte) {
	n := len(out.Packets)
	if peer := m.dev.peers[path.Flow]; peer != nil && (n == 0 || *out.Packets[n-1].Path != *path || out.Packets[n-1].DestQP != mad.QPN) {
		copy(peer.recentMADs[1:], peer.recentMADs[:])
		peer.recentMADs[0] = packetID{mad.QPN, m.psn}
	}
	p := out.Add(path)
	p.Op, p.PKey, p.DestQP, p.PSN = wire.SendOnly.On(wire.UD), wire.DefaultPKey, mad.QPN, m.psn
	p.QKey, p.SrcQP, p.ReplyToPort = mad.QKey, mad.QPN, m.dev.link.Addr.Port() != wire.Port
	p.Payload = out.Scratch(mad.Size)
	copy(p.Payload, data[:])
	m.psn = m.psn.Add(1)
}

func (m *QP1) receive(now link.Instant, p *link.Packet) {
	switch d := m.dev; {
	case p.Op.Service() != wire.UD:
		d.counters.Inc(stats.DropQPType)
	case p.QKey != mad.QKey:
		d.counters.Inc(stats.DropQKey)
	case !sameFamily(p.Path), p.SrcQP != mad.QPN:
		d.counters.Inc(stats.DropSource)
	case mad.IsProbe(&p.Packet):
		d.onProbe(now, wire.Flow{Src: p.Path.Dst, Dst: replyAddr(p)}, mad.ParseProbe(p.Payload))
	case m.handler == nil:
		d.counters.Inc(stats.DropUnknownQP)
	default:
		m.handler(now, wire.Flow{Src: p.Path.Dst, Dst: replyAddr(p)}, p.Payload)
	}
}
