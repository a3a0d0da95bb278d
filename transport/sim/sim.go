// Package sim is a network inside the process. It needs no socket, and any
// address will do:
//
//	fabric := sim.New(nil)
//	a, err := verbs.Open("10.0.0.1", &verbs.Config{Network: fabric})
//	b, err := verbs.Open("10.0.0.2", &verbs.Config{Network: fabric})
//
// The devices run the same protocol as on UDP, packet by packet, but on the
// goroutine that posts, and a payload is copied once, from region to region.
// The fabric loses nothing and has no latency; package fault adds trouble.
//
// Its timers are those of package time, so they run in virtual time inside a
// testing/synctest bubble. Create the fabric in the bubble that uses it. There,
// one seed gives one sequence of packets, as long as one goroutine drives the
// devices and follows its own sleeps with synctest.Wait.
package sim

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/internal/bell"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/timers"
	"github.com/goroce/goroce/transport/wire"
)

// Config holds a fabric's options. The zero value works.
type Config struct {
	// Seed decides, with a device's address, its keys, QPNs and first PSNs.
	Seed uint64
}

// A Network is a transport.Network that joins the devices opened on it. It is
// safe for concurrent use, and needs no closing: once its devices are closed it has
// no timer and no goroutine. It must come from [New].
type Network struct {
	seed    uint64
	clock   link.Clock
	virtual bool // the clock is that of testing/synctest

	ringing sync.Mutex   // held while the alarm is answered; taken before the gate
	alarmAt atomic.Int64 // a link.Instant; changes with the gate held

	doorbells bell.Board[*node]
	backlog   atomic.Bool // the last turn left work undone
	activity  atomic.Uint32

	gate     link.Gate // one for all the devices; guards what follows
	runnable fifo.Queue[*node]
	timers   timers.Heap[*node]
	alarm    *time.Timer
	batch    link.Batch
	moved    bool // packets, since activity last changed
	groups   map[netip.AddrPort][]*node
	// lives counts the devices that each address has had. One that is opened
	// again must not repeat its numbers, or peers would take it for the old one.
	lives map[netip.AddrPort]uint64

	// nodes changes only with both the gate and nodesMu held, so either is
	// enough to read it.
	nodesMu sync.Mutex
	nodes   map[netip.AddrPort]*node
}

// New returns an empty fabric. cfg may be nil. verbs.Open refuses a fabric that was
// made outside a synctest bubble and is used in one, or the other way round.
func New(cfg *Config) *Network {
	f := &Network{
		clock: link.NewClock(), virtual: link.InBubble(),
		nodes: map[netip.AddrPort]*node{}, groups: map[netip.AddrPort][]*node{}, lives: map[netip.AddrPort]uint64{},
	}
	if cfg != nil {
		f.seed = cfg.Seed
	}
	f.alarmAt.Store(int64(link.Never))
	f.gate.Turn = f.turn
	f.gate.HandOff = func() { go f.gate.Kick() }
	return f
}

// Attach is for verbs.Open. Programs have no use for it.
func (f *Network) Attach(req link.Request) (link.Link, error) {
	if f == nil || f.nodes == nil {
		return nil, errs.Invalid.Errorf("the fabric was not made by sim.New")
	}
	if f.virtual != link.InBubble() {
		return nil, errs.Invalid.Errorf("the fabric has another clock: call sim.New in the synctest bubble that uses it, " +
			"and use it nowhere else")
	}
	f.gate.Lock()
	defer f.gate.Unlock()
	addr, err := f.vacancy(req.Addr.Addr().WithZone(""), req.Addr.Port())
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, addr, f.lives[addr])
	f.lives[addr]++
	n := &node{f: f, counters: req.Counters, info: link.Info{
		Addr: addr, MTU: wire.MaxPayload, Seed: f.seed ^ hash.Sum64(),
		// There is no buffer to overflow: a turn of a third fills a batch.
		Window: 3 * link.BatchSize * link.Cost(1, wire.MaxPayload),
		Spin:   32,
	}}
	n.button.Owner, n.timer.Owner = n, n
	f.nodesMu.Lock()
	f.nodes[addr] = n
	f.nodesMu.Unlock()
	return n, nil
}

// vacancy returns the address for a new device. Port 0 asks for the lowest free one
// of the dynamic range.
func (f *Network) vacancy(ip netip.Addr, port uint16) (netip.AddrPort, error) {
	const firstDynamicPort = 49152
	addr := netip.AddrPortFrom(ip, cmp.Or(port, firstDynamicPort))
	for f.nodes[addr] != nil {
		switch {
		case port != 0:
			return addr, errs.AddrInUse.Errorf("%v is taken by another device on this fabric: "+
				"close that one, choose another address, or give port 0 for a free port", addr)
		case addr.Port() == math.MaxUint16:
			return addr, errs.AddrInUse.Errorf("%v has no free port from %d up on this fabric: choose another IP address", ip, firstDynamicPort)
		}
		addr = netip.AddrPortFrom(ip, addr.Port()+1)
	}
	return addr, nil
}
