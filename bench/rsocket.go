package main

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

// openRsocket is openSocket for socket_bw and socket_lat, whose ends are otherwise
// those of tcp_bw and tcp_rr.
func openRsocket(sp spec, fabric transport.Network, p payload) (*socket, error) {
	dev, err := verbs.Open(sp.addr().String(), &verbs.Config{Network: fabric})
	if err != nil {
		return nil, err
	}
	s := &socket{payload: p, dev: dev}
	if p.side == clientSide {
		l, err := rsocket.Listen(dev, 0, nil)
		if err != nil {
			return nil, errors.Join(err, dev.Close())
		}
		s.listener, s.addr = l, l.Addr().(*net.TCPAddr).AddrPort()
	}
	return s, nil
}

func dialRsocket(dev *verbs.Device, peer card) (net.Conn, error) {
	d := rsocket.Dialer{Device: dev, Config: rsocket.Config{PeerUDPPort: peer.UDPPort}}
	return d.DialContext(context.Background(), "tcp", peer.Socket.String())
}

// A socketEnd is a server whose steps may block.
type socketEnd interface {
	end
	active
}

// aside gives a server on the fabric a goroutine for each round, as a Write can
// wait for the other end.
func aside(s spec, server socketEnd) end {
	if s.Net != netSim {
		return server
	}
	return &sideline{socketEnd: server}
}

type sideline struct {
	socketEnd
	running sync.WaitGroup
	stop    atomic.Bool
	failure atomic.Pointer[error]
}

func (s *sideline) prepare(seed uint64) {
	s.socketEnd.prepare(seed)
	s.stop.Store(false)
	s.running.Go(func() {
		var err error
		for err == nil && !s.stop.Load() {
			err = s.socketEnd.step()
		}
		s.failure.Store(&err)
	})
}

// step only reports how the goroutine's have gone.
func (s *sideline) step() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *sideline) verify(ctx context.Context, ops uint64) error {
	s.stop.Store(true)
	s.running.Wait()
	return errors.Join(s.step(), s.socketEnd.verify(ctx, ops))
}

func (s *sideline) close() error {
	defer s.running.Wait() // its next step fails
	return s.socketEnd.close()
}
