package jitter

import (
	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/qp"
)

// A QP has the delays of one QP. Each of its queues keeps its own order, and no other is kept: a step
// that is early waits for those before it. The gate guards it.
type QP struct {
	dev        *Device
	fetches    fifo.Queue[link.Instant] // of the requests that the requester has not seen
	send, recv sink
}

// NewQP puts delays before the sinks in cfg, and before the events that say that those have all.
func (d *Device) NewQP(cfg *qp.Config) *QP {
	j, raise := &QP{dev: d}, cfg.Raise
	j.send, j.recv = sink{Sink: cfg.SendCQ, q: j}, sink{Sink: cfg.RecvCQ, q: j}
	cfg.SendCQ, cfg.RecvCQ = &j.send, &j.recv
	cfg.Raise = func(event qp.Event, cause error) {
		switch event {
		case qp.SQDrained:
			j.send.add(0, func() { raise(event, cause) })
		case qp.LastWQEReached:
			j.recv.add(0, func() {
				j.send.show(link.Never)
				raise(event, cause)
			})
		default:
			raise(event, cause)
		}
	}
	return j
}

// Fetch reports whether the time has come for the first request that the requester has not seen. If
// not, it has that offered again.
func (j *QP) Fetch(q qp.Locked) bool {
	now := j.dev.Link.Now()
	for j.fetches.Len() < q.Unfetched() {
		at := j.dev.after(now)
		j.fetches.Push(at)
		if at > now {
			j.dev.delayed.At(at, func(link.Instant) { q.Schedule() })
		}
	}
	if j.fetches.Front() > now {
		return false
	}
	j.fetches.Pop()
	return true
}

// ForgetFetches follows the end of all requests.
func (j *QP) ForgetFetches() { j.fetches = fifo.Queue[link.Instant]{} }

// HoldReplies reports whether the memory for a READ is to be read late, and if so sees to that.
func (j *QP) HoldReplies(q qp.Locked) bool {
	now := j.dev.Link.Now()
	at := j.dev.after(now)
	if at > now {
		j.dev.delayed.At(at, func(link.Instant) { q.ReleaseReplies() })
	}
	return at > now
}

// ShowAll shows the completions that are held back.
func (j *QP) ShowAll() {
	j.send.show(link.Never)
	j.recv.show(link.Never)
}

// A sink takes the room for a completion at once, and shows it late.
type sink struct {
	cq.Sink
	q    *QP
	held fifo.Queue[step]
}

type step struct {
	at link.Instant
	do func()
}

func (s *sink) Push(batch []cq.Completion) {
	d := s.q.dev
	for _, c := range batch {
		s.add(d.after(d.Link.Now()), func() { s.Sink.Push([]cq.Completion{c}) })
	}
	if s.held.Len() > 0 {
		d.lastLate = s.q
	}
}

func (s *sink) add(at link.Instant, do func()) {
	now := s.q.dev.Link.Now()
	s.held.Push(step{at, do})
	if at > now {
		s.q.dev.delayed.At(at, func(link.Instant) { s.show(at) })
	}
	s.show(now)
}

// show takes the steps that are due by then.
func (s *sink) show(until link.Instant) {
	for s.held.Len() > 0 && s.held.Front().at <= until {
		s.held.Pop().do()
	}
}
