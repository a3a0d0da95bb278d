package measure

import (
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
	spinning socketMode = iota // on a non-blocking socket, where the system allows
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

func (m socketMode) connect(e *env) (*socket, error) {
	e.blocks = true
	open := m.openStream
	if e.Spec.Net == UDP && m != overRDMA {
		open = openUDP
	}
	conn, peer, err := open(e)
	if err != nil {
		return nil, err
	}
	e.onClose(conn.Close)
	// This ends a write that waits for a server that has gone.
	context.AfterFunc(e.ctx, func() { _ = conn.SetWriteDeadline(time.Now()) }) // fails only once it is closed
	s := &socket{pipe: &blockingPipe{conn, peer.Socket}}
	if m == spinning {
		err = s.spin(e, conn, peer.Socket)
	}
	return s, err
}

func openUDP(e *env) (_ net.Conn, peer Address, _ error) {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(e.local))
	if err != nil {
		return nil, peer, err
	}
	e.onClose(conn.Close)
	_ = conn.SetReadBuffer(udpBuffer) // a system that refuses may have enough already
	peer, err = e.swap(Address{Socket: conn.LocalAddr().(*net.UDPAddr).AddrPort()})
	return conn, peer, err
}

// openStream has the client listen and the server dial.
func (m socketMode) openStream(e *env) (conn net.Conn, peer Address, err error) {
	var ours Address
	listen := func() (net.Listener, error) { return net.Listen("tcp", e.local.String()) }
	dial := (&net.Dialer{Timeout: connectTimeout}).DialContext
	if m == overRDMA {
		if err := e.openDevice(verbs.Limits{}); err != nil {
			return nil, peer, err
		}
		ours.UDPPort = e.dev.Addr().Port()
		listen = func() (net.Listener, error) { return rsocket.Listen(e.dev, 0, nil) }
	}
	if e.isServer {
		if peer, err = e.swap(ours); err != nil {
			return nil, peer, err
		}
		if m == overRDMA {
			dial = (&rsocket.Dialer{Device: e.dev, Config: rsocket.Config{PeerUDPPort: peer.UDPPort}}).DialContext
		}
		conn, err = dial(e.ctx, "tcp", peer.Socket.String())
		return conn, peer, err
	}
	l, err := listen()
	if err != nil {
		return nil, peer, err
	}
	e.onClose(l.Close)
	defer context.AfterFunc(e.ctx, func() { _ = l.Close() })() // ends the wait for a server that never gets through
	defer e.abortAfter(connectTimeout, "the server has not connected").Stop()
	ours.Socket = l.Addr().(*net.TCPAddr).AddrPort()
	if peer, err = e.swap(ours); err == nil {
		conn, err = l.Accept()
	}
	return conn, peer, err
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
	conn net.Conn
	to   netip.AddrPort // for UDP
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
