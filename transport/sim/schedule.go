package sim

import (
	"time"

	"github.com/goroce/goroce/internal/link"
)

// A schedule decides which egress runs next.
//
// What one egress does reaches no other sooner than the shortest delay of a link. So the one with the
// earliest event may go on for that long, ahead of the rest. That keeps a model with many hosts from
// missing the cache at every event. It changes no result, since no two share a count or a source of chance.
type schedule struct {
	lookahead time.Duration
	due       agenda[*egress] // an entry counts only if its time is the egress's dueAt
	running   *egress         // which is not in due
	until     link.Instant
}

// next returns the time of the event that step will run. That is the earliest, or else one no later than
// ahead which nothing earlier can affect.
func (s *schedule) next(ahead link.Instant) link.Instant {
	if e := s.running; e != nil {
		if at := e.next(); at < s.until && at <= ahead {
			return at
		}
		s.running = nil
		s.file(e)
	}
	return s.due.next()
}

func (s *schedule) step(now link.Instant) {
	if s.running == nil {
		at := s.due.next()
		e := s.due.pop()
		if at != e.dueAt {
			return
		}
		s.running, s.until, e.dueAt = e, at.Add(s.lookahead), link.Never
	}
	s.running.step(now)
}

// file follows each new event of e's.
func (s *schedule) file(e *egress) {
	if at := e.next(); at < e.dueAt && e != s.running {
		e.dueAt = at
		s.due.push(at, e.id, e)
	}
}
