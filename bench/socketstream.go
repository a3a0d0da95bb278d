package main

import (
	"context"

	"github.com/goroce/goroce/transport"
)

// A socketStream is either end of udp_bw, tcp_bw or socket_bw. The sender has up to
// burstsPerWindow bursts outstanding, and the receiver answers each with one
// byte. That keeps UDP from losing datagrams, and makes the clock of each
// stop when the data has arrived.
type socketStream struct {
	*socket
	size, burst int // bytes in a message, and messages in a burst
	ack         [1]byte
	filled      int    // bytes of dst that the receiver has so far
	received    uint64 // messages, in this round
}

const (
	// A window of these, 4 KiB each, fits a stock Linux receive buffer.
	datagramsPerBurst = 8
	tcpBurst          = mib / burstsPerWindow
)

func newSocketStream(s spec, fabric transport.Network, side side) (*socketStream, error) {
	st := &socketStream{size: int(s.Size), burst: datagramsPerBurst}
	datagrams := s.Test == "udp_bw"
	if !datagrams {
		st.burst = int(max(tcpBurst/s.Size, 1))
	}
	p := payload{side: side, src: make([]byte, st.burst*st.size)}
	if side == serverSide {
		p.src, p.dst = nil, p.src
	}
	var err error
	st.socket, err = openSocket(s, fabric, p, datagrams)
	return st, err
}

func newSocketSender(s spec, fabric transport.Network) (client, error) {
	return newSocketStream(s, fabric, clientSide)
}

func newSocketReceiver(s spec, fabric transport.Network) (end, error) {
	st, err := newSocketStream(s, fabric, serverSide)
	return aside(s, st), err
}

func (s *socketStream) run(m *meter) error {
	for outstanding, more := 0, true; more || outstanding > 0; {
		if !more || outstanding == burstsPerWindow {
			if err := s.readFull(m, s.ack[:]); err != nil {
				return err
			}
			outstanding--
			continue
		}
		for rest := s.src; len(rest) > 0; rest = rest[s.size:] {
			if err := s.pipe.write(rest[:s.size]); err != nil {
				return err
			}
		}
		outstanding++
		more = m.count(s.burst)
	}
	return nil
}

func (s *socketStream) step() error {
	n, err := s.pipe.read(s.dst[s.filled:])
	if s.filled += n; err != nil || s.filled < len(s.dst) {
		return err
	}
	s.filled = 0
	s.received += uint64(s.burst)
	return s.pipe.write(s.ack[:])
}

func (s *socketStream) verify(_ context.Context, ops uint64) error {
	if s.side == clientSide {
		return nil
	}
	got := s.received
	s.received = 0
	if err := checkCount("messages", got, ops); err != nil {
		return err
	}
	return s.check()
}
