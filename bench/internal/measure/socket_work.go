package measure

import "cmp"

// pingPong is udp_lat, tcp_lat, tcp_rr or socket_lat. It stamps and checks its messages as send_lat does.
func (mode socketMode) pingPong(e *env) Result {
	s := mode.connect(e)
	outgoing, incoming := make([]byte, e.Spec.Size), make([]byte, e.Spec.Size)
	e.src, e.dst = outgoing, incoming
	out, in := cutStamp(&e.src), cutStamp(&e.dst)
	var sent uint64
	send := func() error {
		sent++
		out.Set(sent)
		return s.write(outgoing)
	}
	receive := func() (bool, error) {
		if full, err := s.readSome(incoming); !full {
			return false, err
		}
		e.received++
		return true, in.Check(e.received)
	}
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
