package udp

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// portable is a link made of package net alone. Its goroutine does all the
// receiving, and its read deadline is the engine's timer.
type portable struct {
	device
	conn *net.UDPConn
	zone string // for link-local peers

	// Guarded by the gate.
	alarm link.Instant
	buf   []byte
}

func openPortable(req link.Request, iface localInterface, cfg Config) (link.Link, error) {
	l := &portable{alarm: link.Never, buf: make([]byte, 0, wire.MaxSize)}
	if iface.scope != 0 {
		l.zone = strconv.Itoa(iface.scope)
	}
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(l.zoned(req.Addr)))
	if err != nil {
		return nil, bindError(req.Addr, err)
	}
	tune(conn, req.Addr.Addr(), iface)
	// Some systems refuse a size that others would trim.
	size := cfg.ReceiveBuffer
	for size > wire.MaxSize && conn.SetReadBuffer(size/bufferAccounting) != nil {
		size /= 2
	}
	// What was granted cannot be read back here, so count on no more than
	// Linux's stock limit. Unmerged datagrams take twice their cost.
	const stockLimit = 416 << 10
	l.conn = conn
	l.init(req, iface, conn.LocalAddr().(*net.UDPAddr).AddrPort().Port(), min(size, stockLimit)/2, 0)
	l.gate.Turn, l.gate.HandOff = l.turn, func() { l.setDeadline(0) }
	return l, nil
}

func (l *portable) zoned(a netip.AddrPort) netip.AddrPort {
	if !a.Addr().IsLinkLocalUnicast() {
		return a
	}
	return netip.AddrPortFrom(a.Addr().WithZone(l.zone), a.Port())
}

func (l *portable) Start(e link.Engine) { l.start(e, l.serve) }
func (l *portable) Poll() uint32        { return l.activity.Load() }
func (l *portable) Rest()               {}

func (l *portable) setDeadline(at link.Instant) {
	_ = l.conn.SetReadDeadline(l.clock.Time(at)) // fails only once closed
}

func (l *portable) turn() {
	if l.closed {
		return
	}
	now := l.clock.Now()
	l.transmit(now, false, l.send)
	if at := l.due(now); at < l.alarm {
		l.alarm = at
		l.setDeadline(at)
	}
}

func (l *portable) send(packets []link.Packet) {
	for i := range packets {
		p := &packets[i]
		b := p.Append(l.buf)
		p.Seal(b, wire.Flow{Src: l.info.Addr, Dst: p.To}, 0)
		if _, err := l.conn.WriteToUDPAddrPort(b, l.zoned(p.To)); err != nil {
			l.engine.SendFailed(p.To, err)
		}
	}
}

// A read whose deadline has passed does not look at the socket. So before
// timers expire, reads go on until one finds nothing for drainPause, or for
// drainLimit datagrams.
const (
	drainPause = 100 * time.Microsecond
	drainLimit = 1024
)

func (l *portable) serve() {
	buf := make([]byte, 1<<16) // Windows fails a read that would truncate
	draining := 0              // reads made since a timer fell due
	var drainUntil link.Instant
	for {
		looked := draining > 0 && l.clock.Now() < drainUntil
		n, from, err := l.conn.ReadFromUDPAddrPort(buf)
		l.Lock()
		if l.closed {
			l.Unlock()
			return
		}
		now, timedOut := l.clock.Now(), errors.Is(err, os.ErrDeadlineExceeded)
		if err == nil {
			l.deliver(now, wire.Flow{Src: link.Canonical(from), Dst: l.info.Addr}, buf[:n], n)
		} else if !timedOut {
			l.counters.Inc(stats.ReceiveErrors)
		}
		if looked && timedOut || draining > drainLimit {
			l.engine.Expire(now)
			draining = 0
		}
		l.transmit(now, false, l.send)
		if l.engine.Deadline() <= now {
			draining++
			drainUntil = l.clock.Now().Add(drainPause)
			l.alarm = 0 // posters leave the deadline alone
			l.setDeadline(drainUntil)
		} else if at := l.due(now); timedOut || at != l.alarm {
			draining, l.alarm = 0, at
			l.setDeadline(at)
		}
		l.Unlock()
	}
}

func (l *portable) Close() error {
	if !l.stop() {
		return nil
	}
	err := l.conn.Close()
	<-l.done
	return err
}
