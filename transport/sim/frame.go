package sim

import (
	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// A frame is a packet in the model's hands.
type frame struct {
	next     *frame // in its queue
	priority wire.Priority
	size     int
	to       *host               // nil for a multicast group
	came     *egress             // over which link
	buffer   *[wire.MaxSize]byte // that has the payload, unless that fits in short

	packet [1]link.Packet
	path   link.Path
	short  [64]byte
}

// A framePool hands out what it was last given, which is still in the cache.
type framePool struct {
	frames  *frame
	buffers []*[wire.MaxSize]byte
}

func (s *framePool) newFrame(priority wire.Priority) *frame {
	f := s.frames
	if f == nil {
		f = new(frame)
	}
	s.frames, f.next, f.priority = f.next, nil, priority
	return f
}

// copyOf fails if the program has unmapped the payload.
func (s *framePool) copyOf(p *link.Packet, to *host) (*frame, error) {
	f := s.newFrame(p.Path.TrafficClass.Priority())
	f.size, f.to, f.packet[0], f.path = p.FrameSize(), to, *p, *p.Path
	own := &f.packet[0]
	own.Path = &f.path
	switch {
	case len(p.Payload) == 0:
		return f, nil
	case len(p.Payload) <= len(f.short):
		own.Payload = f.short[:len(p.Payload)]
	default:
		f.buffer = s.newBuffer()
		own.Payload = f.buffer[:len(p.Payload)]
	}
	return f, guard.Copy(own.Payload, p.Payload)
}

func (s *framePool) newBuffer() (b *[wire.MaxSize]byte) {
	last := len(s.buffers) - 1
	if last < 0 {
		return new([wire.MaxSize]byte)
	}
	b, s.buffers = s.buffers[last], s.buffers[:last]
	return b
}

func (s *framePool) clone(f *frame) *frame {
	c, _ := s.copyOf(&f.packet[0], nil) // from Go's memory
	return c
}

func (s *framePool) free(f *frame) {
	if f.buffer != nil {
		s.buffers, f.buffer = append(s.buffers, f.buffer), nil
	}
	f.to, f.came, f.next, s.frames = nil, nil, s.frames, f
}

// A frameQueue is first in, first out. It is a list, since a large model has many and most are empty.
type frameQueue struct{ front, back *frame }

func (q *frameQueue) push(f *frame) {
	if q.front == nil {
		q.front = f
	} else {
		q.back.next = f
	}
	q.back = f
}

func (q *frameQueue) pop() *frame {
	f := q.front
	q.front, f.next = f.next, nil
	return f
}
