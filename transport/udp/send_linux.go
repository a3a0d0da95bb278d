package udp

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

const (
	maxDatagram = 65507
	maxSegments = 64 // of one send, on the oldest kernels that segment
	maxMessages = 32 // of one system call
	// flushAt sends what is staged while it is still in the cache, and lets
	// the peer start on it.
	flushAt = 32 << 10
)

// A sender stages packets and sends them, a run to a message.
//
// Payloads are copied, not gathered by the kernel: the ICRC then covers what is
// really sent, even if the program stores to memory that is being sent or read.
type sender struct {
	*socket
	dev *device

	// segment is the size at which the socket cuts a send that names none.
	segment, lastSegment, repeats int

	staged    []byte
	queued    int
	headers   [maxMessages]mmsghdr
	envelopes [maxMessages]envelope

	// standIn, which tests set, takes the place of the kernel.
	standIn func([]mmsghdr) (int, unix.Errno)
}

func newSender(sock *socket, dev *device) *sender {
	s := &sender{socket: sock, dev: dev, staged: make([]byte, 0, flushAt+maxDatagram)}
	for i := range s.envelopes {
		e := &s.envelopes[i]
		e.attach(&s.headers[i])
		e.control.Level, e.control.Type = unix.IPPROTO_UDP, unix.UDP_SEGMENT
		e.control.SetLen(unix.CmsgLen(2))
	}
	return s
}

func (s *sender) send(packets []link.Packet) {
	for len(packets) > 0 {
		n := s.runLength(packets)
		s.stage(packets[:n])
		packets = packets[n:]
		if len(packets) == 0 || s.queued == maxMessages || len(s.staged) >= flushAt {
			s.flush()
		}
	}
}

// runLength returns how many packets one segmented send can take: they have one
// destination and one size, but for a shorter last one.
func (s *sender) runLength(packets []link.Packet) int {
	if !s.gso || len(packets) == 1 {
		return 1
	}
	size := packets[0].Size()
	n, total := 1, size
	for n < min(len(packets), maxSegments) && packets[n].To == packets[0].To {
		next := packets[n].Size()
		if total += next; next > size || total > maxDatagram {
			break
		}
		if n++; next < size {
			break
		}
	}
	return n
}

func (s *sender) stage(run []link.Packet) {
	m, e := &s.headers[s.queued], &s.envelopes[s.queued]
	s.queued++
	flow, start := wire.Flow{Src: s.local, Dst: run[0].To}, len(s.staged)
	for i := range run {
		at := len(s.staged)
		s.staged = run[i].Append(s.staged)
		run[i].Seal(s.staged[at:], flow, uint16(i)) // segment i leaves with identification i
	}
	e.packets = run
	e.setData(s.staged[start:])
	m.Namelen = e.name.set(flow.Dst, s.scope)
	e.segment = 0
	if len(run) > 1 {
		e.segment = run[0].Size()
	}
	s.describe(m, e)
}

// describe gives m a control message with e's segment size, if the socket's own
// is another.
func (s *sender) describe(m *mmsghdr, e *envelope) {
	m.SetControllen(0)
	if e.segment != s.segment {
		binary.NativeEndian.PutUint16(e.control.data[:], uint16(e.segment))
		m.SetControllen(unix.CmsgSpace(2))
	}
}

func (s *sender) flush() {
	for i := 0; i < s.queued; {
		var n int
		var errno unix.Errno
		if s.queued == 1 && s.standIn == nil && s.settle(&s.envelopes[0]) {
			n, errno = s.sendto(&s.headers[0])
		} else {
			n, errno = s.sendmmsg(s.headers[i:s.queued])
		}
		if i += n; errno != 0 {
			s.recoverFrom(errno, i)
			i++
		}
	}
	s.queued, s.staged = 0, s.staged[:0]
}

func (s *sender) sendmmsg(m []mmsghdr) (int, unix.Errno) {
	if s.standIn != nil {
		return s.standIn(m)
	}
	return s.mmsg(unix.SYS_SENDMMSG, m)
}

// settle reports whether the socket's own segment size is e's. A size that
// keeps coming, as in a ping-pong, becomes the socket's.
func (s *sender) settle(e *envelope) bool {
	const often = 8
	if e.segment != s.lastSegment {
		s.lastSegment, s.repeats = e.segment, 0
	}
	if e.segment != s.segment {
		if s.repeats++; s.repeats == often && unix.SetsockoptInt(s.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, e.segment) == nil {
			s.segment = e.segment
		}
	}
	return e.segment == s.segment
}

// recoverFrom deals with the failure of message i. Kernels and drivers refuse
// segmentation with several errnos that have other meanings too, so the test is
// whether the same packets go through one by one. A full buffer or a missing route
// is not put to that test: if it passed just then, segmentation would take the blame.
func (s *sender) recoverFrom(errno unix.Errno, i int) {
	m, e := s.headers[i:i+1], &s.envelopes[i]
	flow := wire.Flow{Src: s.local, Dst: e.packets[0].To}
	if why := causeOf(errno); len(e.packets) == 1 || why == bufferFull || why == noRoute {
		s.dev.refused(flow.Dst, e.packets[0].Size(), errno)
		return
	}
	e.segment = 0
	s.describe(&m[0], e)
	rest, allSent := e.data, true
	for j := range e.packets {
		p := &e.packets[j]
		size := p.Size()
		b := p.Append(rest[:0:size])
		p.Seal(b, flow, 0)
		e.setData(b)
		rest = rest[size:]
		if _, errno := s.sendmmsg(m); errno != 0 {
			s.dev.refused(flow.Dst, size, errno)
			allSent = false
		}
	}
	if allSent && s.gso {
		s.gso = false
		s.dev.counters.Inc(stats.OffloadFallbacks)
	}
}
