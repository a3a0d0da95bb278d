package measure

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/verbs"
)

// A socketMode is how an end uses its socket. The spec's network chooses UDP or TCP.
type socketMode uint8

const (
	spinning socketMode = iota // on a non-blocking socket, on Linux; elsewhere blocking
	blocking                   // in package net
	overRDMA                   // blocking, in package rsocket
)

// A pipe is a UDP, TCP or RDMA socket with one peer.
type pipe interface {
	// write sends all of b; on UDP, as one datagram.
	write(b []byte) error
	// read returns 0 if nothing has arrived, at once or after a short wait.
	read(b []byte) (int, error)
}

// A socket is a connected end of a test of sockets.
type socket struct {
	pipe
	filled int // bytes that it has so far of what it waits for
}

// udpBuffer is asked for so that a stream's window fits. By default Linux grants
// 416 KiB.
const udpBuffer = 1 << 20

// connect returns nil after an error.
func (m socketMode) connect(e *env) *socket {
	e.blocks = true
	p := new(blockingPipe)
	if e.Spec.Net == UDP && m != overRDMA {
		e.record(p.openUDP(e))
		p.to = e.swap(Address{Socket: p.local}).Socket
	} else {
		p.openStream(e, m)
	}
	if e.err != nil {
		return nil
	}
	e.onClose(p.conn.Close)
	// This ends a write that waits for a server that has gone.
	context.AfterFunc(e.ctx, func() { _ = p.conn.SetWriteDeadline(time.Now()) }) // fails only once it is closed
	if m == spinning {
		return &socket{pipe: p.spinning(e)}
	}
	return &socket{pipe: p}
}

func (p *blockingPipe) openUDP(e *env) error {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(e.local))
	if err != nil {
		return err
	}
	e.onClose(conn.Close)
	_ = conn.SetReadBuffer(udpBuffer) // a system that refuses may have enough already
	p.conn, p.local = conn, conn.LocalAddr().(*net.UDPAddr).AddrPort()
	return nil
}

// openStream has the client listen and the server dial.
func (p *blockingPipe) openStream(e *env, m socketMode) {
	listen := func() (net.Listener, error) { return net.Listen("tcp", e.local.String()) }
	if m == overRDMA {
		e.openDevice(verbs.Limits{})
		listen = func() (net.Listener, error) { return rsocket.Listen(e.dev, 0, nil) }
	}
	if e.err != nil { // without a device, rsocket would open its own
		return
	}
	ours := Address{UDPPort: e.dev.Addr().Port()}
	var connect func() (net.Conn, error)
	if e.isServer {
		peer := e.swap(ours)
		dial := (&net.Dialer{Timeout: connectTimeout}).DialContext
		if m == overRDMA {
			dial = (&rsocket.Dialer{Device: e.dev, Config: rsocket.Config{PeerUDPPort: peer.UDPPort}}).DialContext
		}
		connect = func() (net.Conn, error) { return dial(e.ctx, "tcp", peer.Socket.String()) }
	} else if l, err := listen(); err != nil {
		e.record(err)
	} else {
		e.onClose(l.Close)
		defer context.AfterFunc(e.ctx, func() { _ = l.Close() })() // ends the wait for a server that never gets through
		defer e.abortAfter(connectTimeout, "the server has not connected").Stop()
		ours.Socket = l.Addr().(*net.TCPAddr).AddrPort()
		e.swap(ours)
		connect = l.Accept
	}
	if e.err == nil {
		p.conn, e.err = connect()
	}
}

// readSome reads once, and reports whether that has made b full.
func (s *socket) readSome(b []byte) (full bool, _ error) {
	n, err := s.read(b[s.filled:])
	s.filled += n
	if err != nil || s.filled < len(b) {
		return false, err
	}
	s.filled = 0
	return true, nil
}

// A blockingPipe sleeps in package net, as most Go programs do.
type blockingPipe struct {
	conn      net.Conn
	local, to netip.AddrPort // for UDP
}

// longestRead bounds how late a server notices that the round is over.
const longestRead = 20 * time.Millisecond

func (p *blockingPipe) write(b []byte) (err error) {
	if conn, ok := p.conn.(*net.UDPConn); ok {
		_, err = conn.WriteToUDPAddrPort(b, p.to)
	} else {
		_, err = p.conn.Write(b)
	}
	return err
}

func (p *blockingPipe) read(b []byte) (int, error) {
	if err := p.conn.SetReadDeadline(time.Now().Add(longestRead)); err != nil {
		return 0, err
	}
	n, err := p.conn.Read(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, nil
	}
	return n, err
}

// pingPong is udp_lat, tcp_lat, tcp_rr or socket_lat.
func (mode socketMode) pingPong(e *env) Result {
	s := mode.connect(e)
	outgoing, incoming := make([]byte, e.Spec.Size), make([]byte, e.Spec.Size)
	e.src, e.dst = outgoing, incoming
	send := func() error { return s.write(outgoing) }
	receive := func() (bool, error) { return s.readSome(incoming) }
	return e.measure(e.takeTurns(send, receive))
}

const (
	// A window of these, 4 KiB each, fits Linux's default receive buffer.
	datagramsPerBurst = 8
	tcpBurst          = MiB / burstsPerWindow
)

// stream is udp_bw, tcp_bw or socket_bw. The sender has up to burstsPerWindow bursts
// outstanding, and the receiver answers each with one byte. That keeps UDP from losing
// datagrams, and makes the clock of each stop when the data has arrived.
func (mode socketMode) stream(e *env) Result {
	s := mode.connect(e)
	size, burst := int(e.Spec.Size), int(max(tcpBurst/e.Spec.Size, 1))
	if e.Spec.Net == UDP && mode != overRDMA {
		burst = datagramsPerBurst
	}
	ack := make([]byte, 1)
	if e.isServer {
		e.dst = make([]byte, burst*size)
		step := func() error {
			if full, err := s.readSome(e.dst); !full {
				return err
			}
			e.received += uint64(burst)
			return s.write(ack)
		}
		verify := func(ops uint64) error { return cmp.Or(e.checkReceived(ops), e.check(ops)) }
		return e.measure(work{step: step, verify: verify})
	}
	e.src = make([]byte, burst*size)
	return e.measure(work{run: func(m *meter) error {
		for outstanding, more := 0, true; (more || outstanding > 0) && e.err == nil; {
			if !more || outstanding == burstsPerWindow {
				e.err = e.spin(func() (bool, error) { return s.readSome(ack) })
				outstanding--
				continue
			}
			for rest := e.src; len(rest) > 0 && e.err == nil; rest = rest[size:] {
				e.err = s.write(rest[:size])
			}
			outstanding++
			more = m.count(burst)
		}
		return e.err
	}})
}
