package qp

import (
	"context"
	"net/netip"

	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/internal/timers"
	"github.com/goroce/goroce/internal/trace"
	"github.com/goroce/goroce/transport/wire"
)

// An Agent is the consumer of QP1: the connection manager. It is as passive as
// the engine, which calls it with the link's lock held.
type Agent interface {
	// Receive takes a datagram, which is borrowed. Answers go to from.
	Receive(now link.Instant, from netip.AddrPort, datagram []byte)
	// Stop ends all that the agent has under way. It may call Flush.
	Stop(cause error)
}

// Management is a device's QP1. An agent gets from it what a QP on its own could
// not give: a place in each peer's window, and timers on the engine's heap.
// Methods that do not say otherwise need the link's lock.
type Management struct {
	e        *engine
	newAgent func(*Management) Agent
	agent    Agent
	stopped  error
	notes    fifo.Queue[note]
	psn      wire.PSN
}

// A note is a MAD that awaits no answer.
type note struct {
	to   netip.AddrPort
	data [mad.Size]byte
}

// Management returns the device's QP1.
func (d *Device) Management() *Management { return &d.qp1 }

// Info, Counters, Tracer, Audit, Now and Sleep need no lock.

// Info describes the device's link.
func (m *Management) Info() link.Info { return m.e.info }

// Counters returns the device's counters.
func (m *Management) Counters() *stats.Set { return m.e.counters }

// Tracer returns the device's tracer.
func (m *Management) Tracer() *trace.Tracer { return m.e.tracer }

// Audit returns the record of an audited device, or nil.
func (m *Management) Audit() *audit.Device { return m.e.audit }

// Now reads the clock.
func (m *Management) Now() link.Instant { return m.e.link.Now() }

// Sleep blocks until wake is ready, and reports false if ctx ends first.
func (m *Management) Sleep(ctx context.Context, wake <-chan struct{}) bool {
	m.e.link.Rest()
	defer m.e.link.Resume()
	select {
	case <-wake:
		return true
	case <-ctx.Done():
		return false
	}
}

// Do takes the link's lock, calls f, and sends what f has queued. Once the device
// has stopped, it returns the cause instead.
func (m *Management) Do(f func(now link.Instant, agent Agent) error) error {
	l := m.e.link
	l.Lock()
	defer l.Run()
	if m.stopped != nil {
		return m.stopped
	}
	return f(l.Now(), m.theAgent())
}

func (m *Management) theAgent() Agent {
	if m.agent == nil {
		m.agent = m.newAgent(m)
	}
	return m.agent
}

// Stop takes the link's lock, and ends the agent's work for good.
func (m *Management) Stop(cause error) {
	l := m.e.link
	l.Lock()
	defer l.Unlock()
	if m.stopped != nil {
		return
	}
	if m.stopped = cause; m.agent != nil {
		m.agent.Stop(cause)
		m.Flush()
	}
}

// Flush sends the notes and ACKs that are due. It is for Do and Stop alone: the
// engine's own calls must not nest.
func (m *Management) Flush() {
	for {
		before := m.notes.Len()
		m.e.link.Flush()
		if left := m.notes.Len(); left == 0 || left == before { // a closed link takes none
			return
		}
	}
}

// Note sends a MAD at once, outside the window. It reports false, and sends
// nothing, if a flood has left too many waiting.
func (m *Management) Note(to netip.AddrPort, data *[mad.Size]byte) bool {
	const mostNotes = 1 << 13
	if m.notes.Len() == mostNotes {
		return false
	}
	m.notes.Push(note{to, *data})
	return true
}

func (m *Management) add(out *link.Batch, to netip.AddrPort, data *[mad.Size]byte) {
	p := out.Add(to)
	p.Op, p.PKey, p.DestQP, p.PSN = wire.SendOnly.On(wire.UD), wire.DefaultPKey, mad.QPN, m.psn
	p.QKey, p.SrcQP, p.ReplyToPort = mad.QKey, mad.QPN, m.e.info.Addr.Port() != wire.Port
	p.Payload = out.Scratch(mad.Size)
	copy(p.Payload, data[:])
	m.psn = m.psn.Add(1)
}

func (m *Management) receive(now link.Instant, from netip.AddrPort, p *wire.Packet) {
	switch counters := m.e.counters; {
	case m.stopped != nil, m.theAgent() == nil:
		counters.Inc(stats.DropUnknownQP)
	case p.Op.Service() != wire.UD:
		counters.Inc(stats.DropQPType)
	case p.QKey != mad.QKey:
		counters.Inc(stats.DropQKey)
	case !m.e.sameFamily(from), p.SrcQP != mad.QPN:
		counters.Inc(stats.DropSource)
	default:
		m.agent.Receive(now, replyAddr(from, p), p.Payload)
	}
}

// A Timer calls its Owner with the link's lock held.
type Timer = timers.Timer[func(now link.Instant)]

// SetTimer makes t fire at the given instant; link.Never stops it.
func (m *Management) SetTimer(t *Timer, at link.Instant) {
	m.e.timers.Stop(t)
	m.e.timers.Advance(t, at)
}
