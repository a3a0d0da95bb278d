package udp

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// groups is the multicast groups that a device has joined. A socket bound to the
// device's address gets no group's packets, so each has a socket and a goroutine
// of its own. Sending needs neither.
type groups struct {
	mu     sync.Mutex // taken before the gate
	leave  map[netip.AddrPort]func()
	closed bool
}

func (p *port) Join(group netip.AddrPort) error {
	g := &p.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errs.Closed.Errorf("the device is closed")
	}
	conn, err := listenToGroup(group, p.info.Addr.Addr(), p.iface)
	if err != nil {
		return fmt.Errorf("join %v: %w", group, err)
	}
	_ = conn.SetReadBuffer(p.link.Window) // the default will do
	var reader sync.WaitGroup
	reader.Go(func() { p.serve(conn, group, wire.MaxSize+4) })
	if g.leave == nil {
		g.leave = map[netip.AddrPort]func(){}
	}
	g.leave[group] = func() {
		_ = conn.Close() // nothing was written to it
		reader.Wait()
	}
	return nil
}

func (p *port) Leave(group netip.AddrPort) {
	g := &p.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if leave := g.leave[group]; leave != nil {
		delete(g.leave, group)
		leave()
	}
}

func (p *port) leaveAll() {
	g := &p.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, leave := range g.leave {
		leave()
	}
	g.leave, g.closed = nil, true
}
