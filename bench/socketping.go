package main

import "github.com/goroce/goroce/transport"

// A socketPlayer is either end of udp_lat, tcp_lat, tcp_rr or socket_lat. It stamps
// and checks its messages as a player does.
type socketPlayer struct {
	*socket
	outgoing, incoming []byte // src and dst, with their stamps
	out, in            stamp
	number             uint64 // of the latest round trip
	filled             int    // bytes of incoming that the server has so far
}

func newSocketPlayer(s spec, fabric transport.Network, side side) (*socketPlayer, error) {
	p := &socketPlayer{outgoing: make([]byte, s.Size), incoming: make([]byte, s.Size)}
	bodies := payload{side: side, src: p.outgoing, dst: p.incoming}
	p.out, p.in = cutStamp(&bodies.src), cutStamp(&bodies.dst)
	var err error
	p.socket, err = openSocket(s, fabric, bodies, s.Test == "udp_lat" || s.Test == "tcp_lat")
	return p, err
}

func newSocketPinger(s spec, fabric transport.Network) (client, error) {
	return newSocketPlayer(s, fabric, clientSide)
}

func newSocketEcho(s spec, fabric transport.Network) (end, error) {
	p, err := newSocketPlayer(s, fabric, serverSide)
	return aside(s, p), err
}

func (p *socketPlayer) run(m *meter) error {
	for more := true; more; more = m.lap() {
		p.number++
		p.out.set(p.number)
		if err := p.pipe.write(p.outgoing); err != nil {
			return err
		}
		if err := p.readFull(m, p.incoming); err != nil {
			return err
		}
		if err := p.in.check(p.number); err != nil {
			return err
		}
	}
	return nil
}

func (p *socketPlayer) step() error {
	n, err := p.pipe.read(p.incoming[p.filled:])
	if p.filled += n; err != nil || p.filled < len(p.incoming) {
		return err
	}
	p.filled = 0
	p.number++
	if err := p.in.check(p.number); err != nil {
		return err
	}
	p.out.set(p.number)
	return p.pipe.write(p.outgoing)
}
