// Package ibcm is the InfiniBand connection manager's state machine: messages and calls in,
// messages and events out. It knows QPs only by their numbers. Its caller makes their
// transitions, and says when to send RTU, MRA and DREP.
//
// The device's gate guards it. Calls are made within [Manager.Do] or from a handler, unless
// they say otherwise, and a handler must not block.
package ibcm

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/observe/trace"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// A Manager is one device's connection manager.
type Manager struct {
	dev      *qp.Device
	link     *link.Link
	qp1      *qp.QP1
	tracer   *trace.Tracer
	counters *stats.Set
	guid     uint64
	rand     *rand.Rand

	lastID    uint32
	ids       map[uint32]*ID
	requests  map[remote]*ID   // by the peer's ID, to tell a duplicate
	remoteQPs map[remote]*ID   // by the peer's QPN, to tell a stale connection
	leaving   map[wire.QPN]*ID // those whose DREQ is delayed
	answers   finalAnswers
	ports

	stopped error
	awaited int           // connections whose peers have yet to answer the last DREQ
	over    chan struct{} // closed when there are none
}

// A remote is a number that means something on another device.
type remote struct {
	device netip.AddrPort
	number uint32
}

// New starts the manager of a device. It takes the gate. tracer may be nil.
func New(dev *qp.Device, tracer *trace.Tracer) *Manager {
	l := dev.Link()
	// A device that starts again at the same address has the same GUID, which
	// is how Linux finds its stale connections.
	guid := fnv.New64a()
	guid.Write([]byte(l.Addr.String()))
	a := &Manager{
		dev: dev, link: l, qp1: dev.QP1(), tracer: tracer, counters: &l.Counters, guid: guid.Sum64(), rand: rand.New(rand.NewPCG(l.Seed, 'c')),
		ids: map[uint32]*ID{}, requests: map[remote]*ID{}, remoteQPs: map[remote]*ID{}, leaving: map[wire.QPN]*ID{},
	}
	a.lastID = a.rand.Uint32()
	a.ports = ports{last: uint16(a.rand.Uint32()), listeners: map[service]*Listener{}, dialed: map[socketPair]bool{}}
	l.Lock()
	defer l.Unlock()
	a.qp1.Handle(a.receive)
	return a
}

// Device returns the manager's device. It needs no lock.
func (a *Manager) Device() *qp.Device { return a.dev }

// Do takes the gate, calls f, and sends what f has queued. Once the manager has stopped, it
// returns the cause instead.
func (a *Manager) Do(f func() error) error {
	a.link.Lock()
	defer a.link.Run()
	if a.stopped != nil {
		return a.stopped
	}
	return f()
}

// Flush sends now what is queued, and the ACKs that are due. A handler must not call it.
func (a *Manager) Flush() { a.qp1.Flush() }

func (a *Manager) receive(now link.Instant, back wire.Flow, datagram []byte) {
	var m mad.Message
	if err := m.Parse(datagram); errors.Is(err, mad.ErrUnsupported) {
		a.counters.Inc(stats.DropMADUnsupported)
		return
	} else if err != nil {
		a.counters.Inc(stats.DropMADMalformed)
		return
	}
	a.counters.Inc(stats.CMReceived.Of(m.Kind))
	if m.Kind == mad.REQ || m.Kind == mad.SIDRReq {
		a.onRequest(now, back, &m)
	} else if c := a.find(back.Dst, &m); c == nil {
		a.onStray(back, &m)
	} else if !c.receive(now, &m) {
		a.counters.Inc(stats.DropMADUnexpected)
	}
}

// find returns the ID that m is for, if it comes from that ID's peer.
func (a *Manager) find(from netip.AddrPort, m *mad.Message) *ID {
	c := a.ids[m.RemoteID]
	if m.Kind == mad.REJ && m.RemoteID == 0 { // from a client that gives up before our REP
		c = a.requests[remote{from, m.LocalID}]
	}
	if c == nil || c.Peer.Device != from || c.Heard.Kind != 0 && c.Heard.LocalID != m.LocalID {
		return nil
	}
	return c
}

// onStray takes a message for no connection. Its sender waits in vain for some
// kinds, and is told.
func (a *Manager) onStray(back wire.Flow, m *mad.Message) {
	switch m.Kind {
	case mad.DREQ:
		a.traceStray("icm_issue_drep", m)
		a.traceStray("icm_no_priv_err", m)
		a.send(back, &mad.Message{Kind: mad.DREP, TID: m.TID, LocalID: m.RemoteID, RemoteID: m.LocalID})
	case mad.REP:
		a.emit("icm_remote_no_priv_err", remoteID(m.RemoteID))
		a.rejectStray(back, m, ReasonUnknownID)
	default:
		if m.Kind == mad.REJ && m.RemoteID == 0 { // it has overtaken the request that it withdraws
			a.answers.add(back.Dst, rejection(m, ReasonUnknownID))
		}
		a.counters.Inc(stats.DropMADUnexpected)
	}
}

// send sends a message that awaits no answer.
func (a *Manager) send(flow wire.Flow, m *mad.Message) { a.sendAs(stats.CMSent, flow, m) }

// sendAgain is send for the answer to a duplicate.
func (a *Manager) sendAgain(flow wire.Flow, m *mad.Message) {
	a.counters.Inc(stats.CMDuplicates)
	a.sendAs(stats.CMRetried, flow, m)
}

func (a *Manager) sendAs(run stats.Counter, flow wire.Flow, m *mad.Message) {
	var data [mad.Size]byte
	m.Encode(&data)
	a.sendEncoded(run, m.Kind, flow, wire.TrafficClass(m.TrafficClass), &data)
}

func (a *Manager) sendEncoded(run stats.Counter, kind mad.Kind, flow wire.Flow, class wire.TrafficClass, data *[mad.Size]byte) {
	if !a.qp1.Send(flow, class, data) {
		run = stats.CMFailed
	}
	a.counters.Inc(run.Of(kind))
}

// Stop takes the gate, and ends all that is under way, for good. It returns once the peers
// of the connections know or do not answer, which is at once if the cable is pulled.
func (a *Manager) Stop(cause error) {
	_ = a.Do(func() error { // a second call only waits
		a.stop(cause)
		return nil
	})
	select {
	case <-a.over:
	default:
		if !a.link.Stepped { // nobody may be there to move the clock
			a.link.Await(context.Background(), a.over)
		}
	}
}

// stop has the DREQs take turns in their peers' windows, and repeats them until they are
// answered. Handshakes get one REJ.
func (a *Manager) stop(cause error) {
	// A peer that has missed its DREQ finds out by probing.
	const longestSilence = time.Second

	a.stopped, a.awaited, a.over = cause, 1, make(chan struct{})
	defer a.endWait()
	for _, l := range a.listeners {
		l.unbind(cause)
	}
	open := slices.SortedFunc(maps.Values(a.ids), func(x, y *ID) int { return cmp.Compare(x.localID, y.localID) })
	for _, c := range open {
		c.interrupt(cause)
	}
	a.qp1.Flush() // the last ACKs go first
	for i, c := range open {
		if a.link.Down() || c.state != established && c.state != dreqSent {
			c.Abandon(cause)
		} else {
			c.awaited, c.timeout = true, min(c.timeout, longestSilence)
			a.awaited++
			c.sendDREQ()
		}
		if i%link.BatchSize == 0 {
			a.qp1.Flush()
		}
	}
	a.qp1.Flush()
}

func (a *Manager) endWait() {
	a.awaited--
	if a.awaited == 0 {
		close(a.over)
	}
}
