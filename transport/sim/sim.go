// Package sim is a network inside the process. It needs no socket, and any
// address will do:
//
//	fabric := sim.New(nil)
//	a, err := verbs.Open("10.0.0.1", &verbs.Config{Network: fabric})
//	b, err := verbs.Open("10.0.0.2", &verbs.Config{Network: fabric})
//
// The devices run the same protocol as on UDP, packet by packet, but on the
// goroutine that posts, and a payload is copied once, from region to region.
// The fabric loses nothing and has no latency; package fault adds trouble. A [Model]
// gives it switches, and links with a rate, a delay and a queue:
//
//	fabric := sim.New(&sim.Config{Model: sim.Switch(100*sim.Gbps, time.Microsecond, sim.PFC|sim.ECN)})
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
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/timers"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/wire"
)

// Config holds a fabric's options. The zero value works.
type Config struct {
	// Seed decides, with a device's address, its keys, QPNs and first PSNs, and which
	// packets a model marks.
	Seed uint64
	// Model, if set, is copied. One that fails its Check makes verbs.Open fail.
	Model *Model
	// Stepped, with a Model, gives the fabric a clock that moves only by [Network.Advance]. That is
	// virtual time for a program that is no test. Use CQ.Poll: a call that waits for a packet, as
	// those of package cm do, returns only if another goroutine advances the clock. Closing a device waits for no peer.
	Stepped bool
}

// A Network is a transport.Network that joins the devices opened on it. It is
// safe for concurrent use, and needs no closing: once its devices are closed it has
// no timer and no goroutine. It must come from [New].
type Network struct {
	seed     uint64
	driver   *link.Driver               // one for all the devices
	groups   map[netip.AddrPort][]*port // guarded by its gate
	topology *topology                  // nil without a model
	model    *modelClock                // as is this
	stepped  *steppedClock              // or nil
	inBubble bool
	badModel error

	mu    sync.Mutex // taken after the gate; guards what follows
	ports map[netip.AddrPort]*port
	// lives counts the devices that each address has had. One that is opened
	// again must not repeat its numbers, or peers would take it for the old one.
	lives map[netip.AddrPort]uint64
}

// New returns an empty fabric. cfg may be nil. verbs.Open refuses a fabric that was
// made outside a synctest bubble and is used in one, or the other way round.
func New(cfg *Config) *Network {
	cfg = cmp.Or(cfg, &Config{})
	f := &Network{
		seed: cfg.Seed, inBubble: timers.InBubble(), badModel: cfg.Model.Check(),
		ports: map[netip.AddrPort]*port{}, groups: map[netip.AddrPort][]*port{}, lives: map[netip.AddrPort]uint64{},
	}
	if cfg.Stepped {
		f.stepped = new(steppedClock)
	}
	if cfg.Stepped && cfg.Model == nil {
		f.badModel = errs.Invalid.Errorf("the fabric is Stepped, and has no Model")
	}
	if cfg.Model != nil && f.badModel == nil {
		f.topology = newTopology(cfg.Model, cfg.Seed, f.groups)
	}
	f.driver = link.NewDriver(f.newClock(), link.FabricBatches)
	return f
}

// Advance moves the clock of a stepped fabric by up to a day, and runs all that happens meanwhile.
func (f *Network) Advance(by time.Duration) error {
	switch {
	case f == nil || f.stepped == nil:
		return errs.Invalid.Errorf("the fabric was not made with Config.Stepped")
	case f.badModel != nil:
		return f.badModel
	case by < 0 || by > 24*time.Hour:
		return errs.Invalid.Errorf("the step is %v, not from zero to a day", by)
	}
	f.driver.Wake() // for what was posted before the step
	f.stepped.now.Add(int64(by))
	f.driver.Wake()
	return nil
}

// Attach implements transport.Network.
func (f *Network) Attach(req transport.Request) (*transport.Link, error) {
	if f == nil || f.driver == nil {
		return nil, errs.Invalid.Errorf("the fabric was not made by sim.New")
	}
	if f.badModel != nil {
		return nil, f.badModel
	}
	if f.inBubble != timers.InBubble() {
		return nil, errs.Invalid.Errorf("the fabric has another clock: call sim.New in the synctest bubble that uses it, " +
			"and use it nowhere else")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	addr, err := f.vacancy(req.Addr.Addr().WithZone(""), req.Addr.Port())
	if err != nil {
		return nil, err
	}
	var more []netip.AddrPort
	for _, ip := range req.More {
		other, err := f.vacancy(ip.WithZone(""), addr.Port())
		if err != nil {
			return nil, err
		}
		more = append(more, other)
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, addr, f.lives[addr])
	p, info := &port{f: f}, link.Info{
		Addr: addr, MoreAddrs: more, MTU: wire.MaxPayload, Seed: f.seed ^ hash.Sum64(), Spin: 32, LoopsBack: true, Resolve: f.resolve,
		Lossless: f.topology == nil && !f.inBubble, SpinStopsClock: f.inBubble && f.topology != nil, Stepped: f.stepped != nil,
		// There is no buffer to overflow: a turn of a third fills a batch.
		Window: 3 * link.BatchSize * link.Cost(1, wire.MaxPayload), LongWindow: 1 << 29,
	}
	if f.topology != nil {
		p.host, err = f.topology.newHost(addr, more)
		if err != nil {
			return nil, err
		}
		info.Egress = &p.host.Egress
	}
	p.link = f.driver.NewLink(p, info)
	if p.host != nil {
		p.host.link = p.link
	}
	f.lives[addr]++
	for _, addr := range p.link.Addrs() {
		f.ports[addr] = p
	}
	return p.link, nil
}

// vacancy returns the address for a new device. Port 0 asks for the lowest free one
// of the dynamic range.
func (f *Network) vacancy(ip netip.Addr, port uint16) (netip.AddrPort, error) {
	const firstDynamicPort = 49152
	addr := netip.AddrPortFrom(ip, cmp.Or(port, firstDynamicPort))
	for f.ports[addr] != nil {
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
