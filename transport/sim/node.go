package sim

import (
	"net/netip"
	"slices"

	"github.com/goroce/goroce/internal/bell"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/internal/timers"
)

// A node is one device's link to the fabric.
type node struct {
	f        *Network
	info     link.Info
	counters *stats.Set
	button   bell.Button[*node]

	// Guarded by the fabric's gate; engine changes with nodesMu held too.
	engine   link.Engine // nil before Start and after Close
	timer    timers.Timer[*node]
	queued   bool
	neighbor *node // where the last packet went
}

func (n *node) Info() link.Info   { return n.info }
func (n *node) Now() link.Instant { return n.f.clock.Now() }
func (n *node) Unlock()           { n.f.gate.Unlock() }
func (n *node) Rest()             {}

func (n *node) Resume() { n.f.catchUp() }

func (n *node) Lock() {
	n.f.catchUp()
	n.f.gate.Lock()
}

func (n *node) TryLock() bool {
	n.f.catchUp()
	return n.f.gate.TryLock()
}

func (n *node) Start(e link.Engine) {
	n.Lock()
	defer n.Unlock()
	n.f.nodesMu.Lock()
	defer n.f.nodesMu.Unlock()
	n.engine = e
}

func (n *node) Kick() {
	n.f.doorbells.Ring(&n.button)
	n.f.gate.Kick()
}

func (n *node) Run() {
	n.f.enqueue(n)
	n.f.turn()
	n.f.gate.Unlock()
}

func (n *node) Poll() uint32 {
	if n.f.catchUp(); n.f.backlog.Load() {
		n.f.gate.Kick()
	}
	return n.f.activity.Load()
}

func (n *node) Flush() {
	now := n.f.clock.Now()
	n.f.step(now, n)
	n.f.setAlarm(now)
}

func (n *node) Join(group netip.AddrPort) error {
	n.Lock()
	defer n.Unlock()
	if n.engine != nil {
		n.f.groups[group] = append(n.f.groups[group], n)
	}
	return nil
}

func (n *node) Leave(group netip.AddrPort) {
	n.Lock()
	defer n.Unlock()
	n.leave(group)
}

func (n *node) leave(group netip.AddrPort) {
	groups := n.f.groups
	if groups[group] = slices.DeleteFunc(groups[group], func(m *node) bool { return m == n }); len(groups[group]) == 0 {
		delete(groups, group)
	}
}

func (n *node) Witness(addr netip.AddrPort) link.Witness {
	n.f.nodesMu.Lock()
	defer n.f.nodesMu.Unlock()
	if other := n.f.nodes[addr]; other != nil && other.engine != nil {
		return other.engine
	}
	return nil
}

func (n *node) Close() error {
	f := n.f
	n.Lock()
	defer n.Unlock()
	f.nodesMu.Lock()
	defer f.nodesMu.Unlock()
	if f.nodes[n.info.Addr] != n {
		return nil
	}
	delete(f.nodes, n.info.Addr)
	for group := range f.groups {
		n.leave(group)
	}
	n.engine, n.neighbor = nil, nil
	f.timers.Stop(&n.timer)
	if len(f.nodes) == 0 && f.alarm != nil {
		f.alarm.Stop()
		f.alarmAt.Store(int64(link.Never))
	}
	return nil
}
