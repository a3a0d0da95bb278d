package measure

import (
	"cmp"
)

// pingPong is udp_lat, tcp_lat, tcp_rr or socket_lat. It stamps and checks its messages as send_lat does.
func (mode socketMode) pingPong(e *env) (Result, error) {
	s, err := mode.connect(e)
	if err != nil {
		return Result{}, err
	}
	outgoing, incoming := make([]byte, e.Spec.Size), make([]byte, e.Spec.Size)
	e.src, e.dst = outgoing, incoming
	out, in := cutStamp(&e.src), cutStamp(&e.dst)
	var sent, received uint64
	send := func() error {
		sent++
		out.Set(sent)
		return s.write(outgoing)
	}
	receive := func() (bool, error) {
		if full, err := s.readSome(incoming); !full {
			return false, err
		}
		received++
		return true, in.Check(received)
	}
	return e.measure(takeTurns(send, receive))
}

const (
	// A window of these, 4 KiB each, fits Linux's default receive buffer.
	datagramsPerBurst = 8
	tcpBurst          = MiB / burstsPerWindow
)

// stream is udp_bw, tcp_bw or socket_bw. The sender has up to burstsPerWindow bursts
// outstanding, and the receiver answers each with one byte. That keeps UDP from losing
// datagrams, and makes the clock of each stop when the data has arrived.
func (mode socketMode) stream(e *env) (Result, error) {
	s, err := mode.connect(e)
	if err != nil {
		return Result{}, err
	}
	size, burst := int(e.Spec.Size), int(max(tcpBurst/e.Spec.Size, 1))
	if e.Spec.Net == UDP && mode != overRDMA {
		burst = datagramsPerBurst
	}
	ack := make([]byte, 1)
	if e.isServer {
		e.dst = make([]byte, burst*size)
		var received uint64 // messages, in this round
		step := func() error {
			if full, err := s.readSome(e.dst); !full {
				return err
			}
			received += uint64(burst)
			return s.write(ack)
		}
		return e.measure(work{step: step, verify: func(ops uint64) error {
			defer func() { received = 0 }()
			return cmp.Or(checkCount("messages", received, ops), e.check(ops))
		}})
	}
	e.src = make([]byte, burst*size)
	return e.measure(work{run: func(m *meter) error {
		for outstanding, more := 0, true; more || outstanding > 0; {
			if !more || outstanding == burstsPerWindow {
				if err := m.spin(func() (bool, error) { return s.readSome(ack) }); err != nil {
					return err
				}
				outstanding--
				continue
			}
			for rest := e.src; len(rest) > 0; rest = rest[size:] {
				if err := s.write(rest[:size]); err != nil {
					return err
				}
			}
			outstanding++
			more = m.count(burst)
		}
		return nil
	}})
}
