package qp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/mr"
)

// An SRQ is a receive queue that QPs share. It is safe for concurrent use.
type SRQ struct {
	e      *engine
	name   fmt.Stringer
	mirror *audit.Queue
	pd     mr.PD
	maxSGE int
	raise  abi.Raiser
	limit  atomic.Int32

	queue workQueue[abi.Recv]
	gone  error // guarded by the posting lock
}

// NewSRQ returns a queue of caps.RecvWR receives whose memory is in pd.
func (d *Device) NewSRQ(name fmt.Stringer, pd mr.PD, caps abi.Caps, raise abi.Raiser) *SRQ {
	s := &SRQ{e: &d.engine, name: name, pd: pd, maxSGE: caps.RecvSGE, raise: raise}
	s.mirror = d.audit.NewQueue(name, &s.queue.freed)
	s.queue.entries = newRecvEntries(caps.RecvWR, caps.RecvSGE)
	return s
}

// Post is [QP.PostRecv] for the shared queue.
func (s *SRQ) Post(n int, write func(i int, entry *abi.Recv) error) (posted int, err error) {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if err := cmp.Or(s.gone, s.e.audit.Call(audit.PostRecv)); err != nil {
		return 0, err
	}
	if s.e.watchesPosts() {
		return s.e.postWatched(&s.queue, s.mirror, slog.String("srq", s.name.String()), s.pd, 0, n, write)
	}
	return s.queue.post(n, errs.RecvQueueFull, write)
}

// Stop makes every later post fail with err.
func (s *SRQ) Stop(err error) {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if s.gone == nil || errors.Is(err, errs.Closed) {
		s.gone = err
	}
	s.mirror.SetFlushing(true)
	if errors.Is(err, errs.Closed) {
		s.mirror.Reset()
	}
}

// SetLimit has an event raised, once, when taking a receive leaves fewer than n.
func (s *SRQ) SetLimit(n int) { s.limit.Store(int32(n)) }

// Len returns the number of slots that are taken.
func (s *SRQ) Len() int {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return int(s.queue.taken - s.queue.freed.Load())
}

// Limit returns what SetLimit set, or zero once the event has been raised.
func (s *SRQ) Limit() int { return int(s.limit.Load()) }

// take moves the oldest receive into dst. QPs finish their messages in any
// order, so they cannot leave them in the ring.
func (s *SRQ) take(dst *abi.Recv) {
	w := s.queue.front()
	if s.mirror != nil {
		s.mirror.Finish()
	}
	dst.ID, dst.SGL = w.ID, append(dst.SGL[:0], w.SGL...)
	forget(w.SGL)
	s.queue.head = s.queue.after(s.queue.head)
	if limit := s.limit.Load(); s.queue.length() < int(limit) && s.limit.CompareAndSwap(limit, 0) {
		s.raise(abi.SRQLimitReached, nil)
	}
}
