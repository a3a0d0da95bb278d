package sim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/timers"
)

// PortStats is the counters of the port that sends on one direction of a link. Bytes include all that
// Ethernet adds.
type PortStats struct {
	// From and To are the link's ends: a device's address, "switch", "spine", or such as "rack 10.0.1.0/24".
	From, To string
	// Packets and Bytes have been sent.
	Packets, Bytes uint64
	// Queued is the bytes that wait now, at all priorities, and MostQueued the most that ever have.
	Queued, MostQueued int
	// Drops found their queue full, and Marks were marked by ECN.
	Drops, Marks uint64
	// Pauses is the times that the far end has paused a priority, and Paused how long any has been.
	Pauses uint64
	Paused time.Duration
}

func (e *egress) snapshot(now link.Instant) PortStats {
	e.updatePauses(now - 1) // those of this instant may not all be there yet
	s := e.stats
	s.Paused = e.pausedFor(now)
	return s
}

// Port returns the counters of the switch's port that sends to a device, which is where an incast
// queues. They are zero without a model, or an open device at that address.
func (f *Network) Port(device netip.AddrPort) (stats PortStats) {
	f.inspect(func(now link.Instant) {
		if p := f.ports[link.Canonical(device)]; p != nil {
			stats = p.host.up.reverse.snapshot(now)
		}
	})
	return stats
}

// Ports returns the counters for both directions of each link of the model: those of the open devices
// in the order of their addresses, and then those of the racks. Without a model there are none.
func (f *Network) Ports() (all []PortStats) {
	f.inspect(func(now link.Instant) {
		for _, addr := range slices.SortedFunc(maps.Keys(f.ports), netip.AddrPort.Compare) {
			if h := f.ports[addr].host; h.addr == addr {
				all = append(all, h.up.snapshot(now), h.up.reverse.snapshot(now))
			}
		}
		for _, l := range f.topology.leaves {
			if l.up != nil {
				all = append(all, l.up.snapshot(now), l.up.reverse.snapshot(now))
			}
		}
	})
	return all
}

// inspect calls read with both locks held, if there is a model.
func (f *Network) inspect(read func(now link.Instant)) {
	if f != nil && f.topology != nil {
		f.driver.Inspect(func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.inBubble == timers.InBubble() {
				read(f.model.Now())
			} else {
				read(f.model.reached)
			}
		})
	}
}

// Lag returns how far the clock of a model in real time has fallen behind, since the machine was too slow.
func (f *Network) Lag() time.Duration {
	if f == nil || f.topology == nil {
		return 0
	}
	return time.Duration(f.model.lag.Load())
}

// Var returns a variable for package expvar, which shows [Network.Ports] as they are when it is read:
//
//	expvar.Publish("fabric", fabric.Var())
func (f *Network) Var() fmt.Stringer { return portsVar{f} }

type portsVar struct{ f *Network }

func (v portsVar) String() string {
	text, _ := json.Marshal(v.f.Ports()) // names and numbers cannot fail
	return string(text)
}
