package udp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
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

func (d *device) Join(group netip.AddrPort) error {
	g := &d.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errs.Closed.Errorf("the device is closed")
	}
	conn, err := listenToGroup(group, d.info.Addr.Addr(), d.iface)
	if err != nil {
		return fmt.Errorf("join %v: %w", group, err)
	}
	_ = conn.SetReadBuffer(d.info.Window) // the default will do
	var reader sync.WaitGroup
	reader.Go(func() { d.serveGroup(conn, group) })
	if g.leave == nil {
		g.leave = map[netip.AddrPort]func(){}
	}
	g.leave[group] = func() {
		_ = conn.Close() // nothing was written to it
		reader.Wait()
	}
	return nil
}

func (d *device) serveGroup(conn *net.UDPConn, group netip.AddrPort) {
	for buf := make([]byte, wire.MaxSize+4); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			d.counters.Inc(stats.ReceiveErrors)
			continue
		}
		d.Lock()
		d.deliver(d.clock.Now(), wire.Flow{Src: link.Canonical(from), Dst: group}, buf[:n], n)
		d.Flush()
		d.Unlock()
	}
}

func (d *device) Leave(group netip.AddrPort) {
	g := &d.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if leave := g.leave[group]; leave != nil {
		delete(g.leave, group)
		leave()
	}
}

func (d *device) leaveAll() {
	g := &d.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, leave := range g.leave {
		leave()
	}
	g.leave, g.closed = nil, true
}
