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
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"net/netip"
	"slices"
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
// safe for concurrent use, and needs no closing.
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

// New returns an empty fabric. cfg may be nil.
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

// Attach implements transport.Network.
func (f *Network) Attach(req link.Request) (link.Link, error) {
	if f == nil || f.nodes == nil {
		return nil, errs.Invalid.Errorf("the fabric was not made by sim.New")
	}
	f.gate.Lock()
	defer f.gate.Unlock()
	ip, port := req.Addr.Addr().WithZone(""), req.Addr.Port()
	addr := netip.AddrPortFrom(ip, port)
	if port == 0 {
		const firstDynamicPort = 49152
		for addr = netip.AddrPortFrom(ip, firstDynamicPort); f.nodes[addr] != nil && addr.Port() < math.MaxUint16; {
			addr = netip.AddrPortFrom(ip, addr.Port()+1)
		}
	}
	if f.nodes[addr] != nil {
		return nil, errs.AddrInUse.Errorf("%v is taken by another device on this fabric: "+
			"close that one, choose another address, or give port 0 for a free port", addr)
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

// A turn runs at most longestTurn batches, and gives way after shortestTurn to
// a goroutine that waits for the gate.
const shortestTurn, longestTurn = 4, 128

// turn runs the devices that have work. It delivers before it expires timers,
// so that a pause of the process is not taken for loss.
func (f *Network) turn() {
	now := f.clock.Now()
	if f.doorbells.Ringing() {
		f.doorbells.Answer(f.enqueue)
	}
	for steps := 0; ; {
		for f.runnable.Len() > 0 && steps < longestTurn && (steps < shortestTurn || !f.gate.Wanted()) {
			n := f.runnable.Pop()
			n.queued = false
			f.step(now, n)
			steps++
		}
		if f.timers.Next() > now {
			break
		}
		for f.timers.Next() <= now {
			n := f.timers.Pop()
			n.engine.Expire(now)
			f.enqueue(n)
		}
	}
	if f.moved {
		f.moved = false
		f.activity.Add(1)
	}
	f.setAlarm(now)
}

func (f *Network) enqueue(n *node) {
	if !n.queued {
		n.queued = true
		f.runnable.Push(n)
	}
}

// step delivers one batch from n. What that causes is queued, never nested.
func (f *Network) step(now link.Instant, n *node) {
	if n.engine == nil {
		return
	}
	more := n.engine.Fill(now, &f.batch)
	if rest := f.batch.Packets; len(rest) > 0 {
		f.moved = true
		for len(rest) > 0 {
			rest = rest[f.deliver(now, n, rest):]
		}
	}
	f.batch.Reset() // its scratch may be in use by packets that a fault has dropped
	if more {
		f.enqueue(n)
	}
	f.timers.Advance(&n.timer, n.engine.Deadline())
}

// detach copies the payloads if one of the first n packets, which a device sends
// to itself, invalidates a key: they may be borrowed under that key.
func detach(packets []link.Packet, n int) {
	for i := range n {
		if packets[i].Op.HasInvalidate() {
			for j := range packets {
				packets[j].Payload = slices.Clone(packets[j].Payload)
			}
			return
		}
	}
}

var errNoDevice = errors.New("no device on the fabric has that address")

// deliver takes the first packets that have one destination, or the first alone
// if it is damaged, and returns their number.
func (f *Network) deliver(now link.Instant, from *node, packets []link.Packet) (n int) {
	first := &packets[0]
	for n = 1; n < len(packets) && packets[n].Damage|first.Damage == 0 && packets[n].To == first.To; {
		n++
	}
	to := from.neighbor
	if to == nil || to.engine == nil || to.info.Addr != first.To {
		to = f.nodes[first.To]
	}
	switch {
	case to != nil && to.engine != nil:
		if from.neighbor = to; to == from {
			detach(packets, n)
		}
		f.receive(now, from, to, packets[:n])
	case first.To.Addr().IsMulticast():
		for _, member := range f.groups[first.To] {
			f.receive(now, from, member, packets[:n])
		}
	default:
		from.engine.SendFailed(first.To, errNoDevice)
	}
	return n
}

func (f *Network) receive(now link.Instant, from, to *node, packets []link.Packet) {
	if packets[0].Damage != 0 {
		if packets = slices.Clone(packets); !packets[0].Transcode(wire.Flow{Src: from.info.Addr, Dst: packets[0].To}, to.counters) {
			return
		}
	}
	if to.engine.Receive(now, from.info.Addr, packets) {
		f.enqueue(to)
	} else {
		f.timers.Advance(&to.timer, to.engine.Deadline())
	}
}
