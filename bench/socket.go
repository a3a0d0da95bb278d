package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// A pipe is a UDP, TCP or RDMA socket with one peer.
type pipe interface {
	// write sends all of b; on UDP, as one datagram.
	write(b []byte) error
	// read returns 0 if nothing has arrived, at once or after a short wait.
	read(b []byte) (int, error)
	close() error
}

// A socket is the part of an end that makes the connection.
type socket struct {
	payload
	addr     netip.AddrPort
	spin     bool
	conn     net.Conn      // until pipe has taken it over
	listener net.Listener  // of a client, but for UDP
	dev      *verbs.Device // under an RDMA socket
	pipe     pipe          // once connected
}

// udpBuffer is asked for so that a stream's window fits. A stock Linux grants
// 416 KiB.
const udpBuffer = 1 << 20

// openSocket has the client of a stream socket listen, as the server connects first.
func openSocket(sp spec, fabric transport.Network, p payload, spin bool) (*socket, error) {
	if sp.overRsocket() {
		return openRsocket(sp, fabric, p)
	}
	s, addr := &socket{payload: p, spin: spin}, sp.addr()
	switch {
	case sp.Net == netUDP:
		conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(addr))
		if err != nil {
			return nil, err
		}
		_ = conn.SetReadBuffer(udpBuffer) // a system that refuses may have enough already
		s.conn, s.addr = conn, conn.LocalAddr().(*net.UDPAddr).AddrPort()
	case p.side == clientSide:
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		if err != nil {
			return nil, err
		}
		s.listener, s.addr = listener, listener.Addr().(*net.TCPAddr).AddrPort()
	}
	return s, nil
}

func (s *socket) card() card {
	if s.dev != nil {
		return card{Socket: s.addr, UDPPort: s.dev.Addr().Port()}
	}
	return card{Socket: s.addr}
}

func (s *socket) connect(peer card) (err error) {
	switch {
	case s.listener != nil:
		// The server has dialled already, so a longer wait means that it never got through.
		giveUp := time.AfterFunc(meetingLimit, func() { _ = s.listener.Close() })
		s.conn, err = s.listener.Accept()
		giveUp.Stop()
	case s.dev != nil:
		s.conn, err = dialRsocket(s.dev, peer)
	case s.conn == nil:
		s.conn, err = net.DialTimeout("tcp", peer.Socket.String(), meetingLimit)
	}
	if err != nil {
		return err
	}
	if s.spin {
		s.pipe, err = newSpinningPipe(s.conn, peer.Socket)
	} else {
		s.pipe = &blockingPipe{s.conn, peer.Socket}
	}
	s.conn = nil
	return err
}

// interrupt ends a write that waits for a server that has gone.
func (s *socket) interrupt() {
	if p, ok := s.pipe.(*blockingPipe); ok {
		_ = p.conn.SetWriteDeadline(time.Now()) // fails only once it is closed
	}
}

func (s *socket) prepare(seed uint64) { s.refill(seed) }

func (s *socket) verify(context.Context, uint64) error { return s.check() }

func (s *socket) close() (err error) {
	if s.listener != nil {
		err = s.listener.Close()
	}
	if s.conn != nil {
		err = errors.Join(err, s.conn.Close())
	}
	if s.pipe != nil {
		err = errors.Join(err, s.pipe.close())
	}
	if s.dev != nil {
		err = errors.Join(err, s.dev.Close())
	}
	return err
}

// readFull is for a client: it waits until b is full.
func (s *socket) readFull(m *meter, b []byte) error {
	for len(b) > 0 {
		n, err := s.pipe.read(b)
		if err == nil {
			err = m.yield()
		}
		if err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}

// A blockingPipe sleeps in package net, as most Go programs do.
type blockingPipe struct {
	conn net.Conn
	to   netip.AddrPort // for UDP
}

// longestRead bounds how late a server notices that the round is over.
const longestRead = 20 * time.Millisecond

func (p *blockingPipe) write(b []byte) (err error) {
	if udp, ok := p.conn.(*net.UDPConn); ok {
		_, err = udp.WriteToUDPAddrPort(b, p.to)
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

func (p *blockingPipe) close() error { return p.conn.Close() }
