package udp

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// portable is a port made of package net alone. Its goroutine does all the receiving.
type portable struct {
	port
	conn    *net.UDPConn
	zone    string // for link-local peers
	serving sync.WaitGroup

	// Guarded by the gate.
	renewAt time.Time // when half the time for writes has passed
	buf     []byte
	write   func([]byte, netip.AddrPort) (int, error) // conn's, except in tests
}

func attachPortable(req link.Request, cfg Config) (*link.Link, error) {
	all, err := openEach(req, func(addr netip.AddrPort, iface localInterface) (*portable, error) {
		return openPortable(addr, iface, cfg)
	})
	if err != nil {
		return nil, err
	}
	l := all.start(link.NewDriver(new(link.WallClock), link.SocketBatches).NewLink(all, all.info()))
	for _, p := range all {
		p.serving.Go(func() { p.serve(p.conn, p.info.Addr, 1<<16) }) // Windows fails a read that would truncate
	}
	return l, nil
}

func openPortable(addr netip.AddrPort, iface localInterface, cfg Config) (*portable, error) {
	p := &portable{port: port{iface: iface}, buf: make([]byte, 0, wire.MaxSize)}
	if iface.scope != 0 {
		p.zone = strconv.Itoa(iface.scope)
	}
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(p.zoned(addr)))
	if err != nil {
		return nil, bindError(addr, err)
	}
	withDescriptor(conn, func(fd int) { tune(fd, addr.Addr(), iface) })
	size := askForBuffer(conn.SetReadBuffer, cfg.ReceiveBuffer)
	askForBuffer(conn.SetWriteBuffer, sendBuffer)
	p.conn, p.write = conn, conn.WriteToUDPAddrPort
	p.allowWrites()
	// What was granted cannot be read back here, so count on no more than
	// Linux's stock limit. Unmerged datagrams take twice their cost.
	const stockLimit = 416 << 10
	p.describe(conn.LocalAddr().(*net.UDPAddr).AddrPort(), min(size, stockLimit)/2)
	return p, nil
}

// withDescriptor is for the options that package net has no call for.
func withDescriptor(conn *net.UDPConn, f func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // fails only once closed
	}
}

// askForBuffer returns the size that set has taken. Some systems refuse one that
// others would trim.
func askForBuffer(set func(int) error, size int) int {
	for size > wire.MaxSize && set(size/bufferAccounting) != nil {
		size /= 2
	}
	return size
}

func (p *portable) zoned(a netip.AddrPort) netip.AddrPort {
	if !a.Addr().IsLinkLocalUnicast() {
		return a
	}
	return netip.AddrPortFrom(a.Addr().WithZone(p.zone), a.Port())
}

// Drain cannot ask package net whether the socket is empty. So it sends itself an empty
// datagram as a marker, behind what has arrived. A full buffer or a firewall may take that;
// after a few, the timers expire without one.
func (p *portable) Drain(now link.Instant) link.Instant {
	const mostMarkers, markerWait = 3, 5 * time.Millisecond
	p.markers++
	if p.markers > mostMarkers {
		p.markers = 0
		return now
	}
	_ = p.writeBriefly(nil, p.info.Addr) // as good as lost if it fails
	return p.link.Now().Add(markerWait)
}

func (p *portable) Send(_ link.Instant, packets []link.Packet, _ bool) (int, error) {
	link.RaceRelease(packets)
	for i := range packets {
		var b []byte
		packet := &packets[i]
		err := guard.Do(func() { b = packet.Append(p.buf) })
		if err == nil {
			packet.Seal(b, packet.Path.Flow, 0)
			if m := packet.Path.Marking; m != p.marking {
				withDescriptor(p.conn, func(fd int) { setMarking(fd, p.info.Addr.Addr(), &p.marking, m) })
			}
			err = p.writeBriefly(b, packet.Path.Dst)
		}
		if err != nil && link.NoRoom(err) {
			return i, err
		} else if err != nil {
			p.link.FailSend(packets[i:i+1], err)
		}
	}
	return len(packets), nil
}

// Package net waits for room in a full send buffer, and the gate is held meanwhile.
// With a slow link, or a neighbor that does not answer ARP, that can take seconds.
// So writes have a deadline, which many share, since setting it costs. That it fails
// one, and the next too, may mean no more than a pause of this thread.
const (
	writeWait   = 5 * time.Millisecond
	writeRounds = 3
)

func (p *portable) allowWrites() {
	now := time.Now()
	p.renewAt = now.Add(writeWait / 2)
	_ = p.conn.SetWriteDeadline(now.Add(writeWait)) // fails only once closed
}

// writeBriefly sends a datagram, or gives up with EAGAIN if no room comes free.
func (p *portable) writeBriefly(b []byte, to netip.AddrPort) error {
	if time.Until(p.renewAt) < 0 { // a write that finds its deadline passed allocates
		p.allowWrites()
	}
	for range writeRounds {
		if _, err := p.write(b, p.zoned(to)); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		p.allowWrites()
	}
	return syscall.EAGAIN
}

// controlSpace holds the two control messages of a marking.
const controlSpace = 64

// serve delivers what a socket of package net receives for dst, until it is closed. It reads
// datagrams of up to size bytes.
func (p *port) serve(conn *net.UDPConn, dst netip.AddrPort, size int) {
	l, buf := p.link, make([]byte, size+controlSpace)
	for {
		n, path, err := readDatagram(conn, buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		path.Dst = dst
		l.Lock()
		switch {
		case !l.Open():
		case err != nil:
			l.Counters.Inc(stats.ReceiveErrors)
		case n == 0 && path.Src == dst: // a marker
			p.markers = 0
			l.Drained(l.Now())
		default:
			p.deliver(l.Now(), path, buf[:n], n)
		}
		l.Run()
	}
}

func (p *portable) Close() error {
	p.close()
	defer p.serving.Wait()
	return p.conn.Close()
}
