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
	// Payloads of this size or more are left for the kernel to gather.
	gatherFrom = 2048
	mostPieces = 2*(flushAt+maxDatagram)/gatherFrom + maxMessages
)

// A sender stages packets and sends them, a run to a message.
type sender struct {
	*socket
	dev *device

	// segment is the size at which the socket cuts a send that names none.
	segment, lastSegment, repeats int

	staged    []byte
	pieces    []unix.Iovec // of the messages that the kernel gathers
	bytes     int          // in the messages queued
	queued    int
	headers   [maxMessages]mmsghdr
	envelopes [maxMessages]envelope
}

func newSender(sock *socket, dev *device) *sender {
	s := &sender{socket: sock, dev: dev, staged: make([]byte, 0, flushAt+maxDatagram), pieces: make([]unix.Iovec, 0, mostPieces)}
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
		if len(packets) == 0 || s.queued == maxMessages || s.bytes >= flushAt {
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

// gathered reports whether p's payload stays where it is. That of a READ response
// never does: the program may store to it meanwhile, and the ICRC must cover what
// is really sent.
func gathered(p *link.Packet) bool {
	return len(p.Payload) >= gatherFrom && len(p.Payload)%4 == 0 && p.Damage == 0 && p.Op.Kind() != wire.KindReadResponse
}

func piece(b []byte) (v unix.Iovec) {
	v.Base = &b[0]
	v.SetLen(len(b))
	return v
}

func (s *sender) stage(run []link.Packet) {
	m, e := &s.headers[s.queued], &s.envelopes[s.queued]
	s.queued++
	flow, start, first := wire.Flow{Src: s.local, Dst: run[0].To}, len(s.staged), len(s.pieces)
	for i := range run {
		p, at, id := &run[i], len(s.staged), uint16(i) // segment i leaves with identification i
		if !gathered(p) {
			s.staged = p.Append(s.staged)
			p.Seal(s.staged[at:], flow, id)
			s.bytes += len(s.staged) - at
			continue
		}
		s.staged = p.AppendHeaders(s.staged)
		s.pieces = append(s.pieces, piece(s.staged[start:]), piece(p.Payload))
		start = len(s.staged)
		s.staged = binary.LittleEndian.AppendUint32(s.staged, flow.ICRC(s.staged[at:], p.Payload, id))
		s.bytes += len(s.staged) - at + len(p.Payload)
	}
	e.packets = run
	if len(s.pieces) == first {
		e.setData(m, s.staged[start:])
	} else {
		s.pieces = append(s.pieces, piece(s.staged[start:]))
		m.Iov = &s.pieces[first]
		m.SetIovlen(len(s.pieces) - first)
	}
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
		if s.queued == 1 && len(s.pieces) == 0 && s.settle(&s.envelopes[0]) {
			n, errno = s.sendto(&s.headers[0])
		} else {
			n, errno = s.mmsg(unix.SYS_SENDMMSG, s.headers[i:s.queued])
		}
		if i += n; errno != 0 {
			s.recoverFrom(errno, i)
			i++
		}
	}
	clear(s.pieces) // they point to the program's memory
	s.queued, s.bytes, s.staged, s.pieces = 0, 0, s.staged[:0], s.pieces[:0]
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
// whether the same packets go through one by one.
func (s *sender) recoverFrom(errno unix.Errno, i int) {
	m, e := s.headers[i:i+1], &s.envelopes[i]
	flow := wire.Flow{Src: s.local, Dst: e.packets[0].To}
	if len(e.packets) == 1 || errno == unix.EAGAIN || errno == unix.ENOBUFS {
		s.dev.engine.SendFailed(flow.Dst, errno)
		return
	}
	e.segment = 0
	s.describe(&m[0], e)
	b, allSent := make([]byte, 0, wire.MaxSize), true
	for j := range e.packets {
		p := &e.packets[j]
		b = p.Append(b[:0])
		p.Seal(b, flow, 0)
		e.setData(&m[0], b)
		if _, errno := s.mmsg(unix.SYS_SENDMMSG, m); errno != 0 {
			s.dev.engine.SendFailed(flow.Dst, errno)
			allSent = false
		}
	}
	if allSent && s.gso {
		s.gso = false
		s.dev.counters.Inc(stats.OffloadFallbacks)
	}
}
