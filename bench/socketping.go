package main

import "github.com/goroce/goroce/transport"

// A socketPlayer is either end of udp_lat or tcp_lat. It stamps and checks its
// messages as a player does.
type socketPlayer struct {
	*socket
	outgoing, incoming []byte // src and dst, with their stamps
	out, in            stamp
	number             uint64 // of the latest round trip
	filled             int    // bytes of incoming that the server has so far
}

func newSocketPlayer(s spec, side side) (*socketPlayer, error) {
	p := &socketPlayer{outgoing: make([]byte, s.Size), incoming: make([]byte, s.Size)}
	bodies := payload{side: side, src: p.outgoing, dst: p.incoming}
	p.out, p.in = cutStamp(&bodies.src), cutStamp(&bodies.dst)
	var err error
	p.socket, err = openSocket(s.Net, bodies, true)
	return p, err
}

func newSocketPinger(s spec, _ transport.Network) (client, error) {
	return newSocketPlayer(s, clientSide)
}

func newSocketEcho(s spec, _ transport.Network) (end, error) {
	return newSocketPlayer(s, serverSide)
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
