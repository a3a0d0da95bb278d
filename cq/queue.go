// Package cq is the completion ring, and the polling and waiting on it.
//
// It is the device's side of verbs.CQ. Its functions take types that are
// internal to the module; programs use package verbs.
package cq

import (
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
)

var errClosed = errs.Closed.Errorf("the CQ is closed")

// A Queue is a completion queue. It is safe for concurrent use.
type Queue struct {
	poller *Poller
	// ready is true whenever a poll would return entries or an error, so
	// that an empty poll takes no lock.
	ready atomic.Bool
	// wake holds at most one signal. Whoever it wakes passes it on if the
	// queue is still ready.
	wake chan struct{}

	mu       sync.Mutex // taken last; guards what follows
	ring     []abi.Completion
	head, n  int
	sleepers int
	err      error // once set, the queue takes no more entries
}

// New returns a queue of depth entries.
func New(depth int, poller *Poller) *Queue {
	return &Queue{poller: poller, ring: make([]abi.Completion, depth), wake: make(chan struct{}, 1)}
}

func (q *Queue) at(i int) *abi.Completion {
	if i += q.head; i >= len(q.ring) {
		i -= len(q.ring)
	}
	return &q.ring[i]
}

// Push adds c. If there is no room, q has overrun and fails for good.
func (q *Queue) Push(c *abi.Completion) error {
	q.mu.Lock()
	if q.err == nil && q.n == len(q.ring) {
		q.err = errs.Overrun.Errorf("CQ overrun: all %d entries were unpolled when request %d of QP %#x completed; "+
			"make the CQ as deep as the queues that use it", len(q.ring), c.ID, c.Source.QPN)
	}
	err := q.err
	if err == nil {
		*q.at(q.n) = *c
		q.n++
		c.Source.Unpolled++
	}
	q.publish()
	q.mu.Unlock()
	return err
}

// publish brings ready up to date and wakes a sleeper if there is cause.
func (q *Queue) publish() {
	ready := q.n > 0 || q.err != nil
	if ready != q.ready.Load() {
		q.ready.Store(ready)
	}
	if ready && q.sleepers > 0 {
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

// A Sink is given the i-th completion of a poll, which it must not keep.
type Sink func(i int, c *abi.Completion)

// take gives sink at most limit entries and frees their work queue slots. A
// queue that has failed first gives up the entries that it holds.
func (q *Queue) take(limit int, sink Sink) (int, error) {
	if !q.ready.Load() {
		return 0, nil
	}
	q.mu.Lock()
	n, err := min(limit, q.n), error(nil)
	if q.n == 0 {
		err = q.err
	}
	for i := range n {
		c := q.at(0)
		sink(i, c)
		c.Source.Unpolled--
		c.Source.Polled.Store(c.Next)
		*c = abi.Completion{}
		if q.head++; q.head == len(q.ring) {
			q.head = 0
		}
	}
	q.n -= n
	q.publish()
	q.mu.Unlock()
	return n, err
}

// Purge removes the entries that came from source.
func (q *Queue) Purge(source *abi.Source) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if source.Unpolled == 0 {
		return
	}
	source.Unpolled = 0
	kept := 0
	for i := range q.n {
		c := *q.at(i)
		*q.at(i) = abi.Completion{}
		if c.Source != source {
			*q.at(kept) = c
			kept++
		}
	}
	q.n = kept
	q.publish()
}

// Close drops the entries and wakes those who wait. Every later poll fails.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ring, q.head, q.n, q.err = nil, 0, 0, errClosed
	q.publish()
}
