package cq

import (
	"cmp"
	"context"
	"sync"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport"
)

var errClosed = errs.Closed.Errorf("the CQ is closed")

// A Ring is a completion queue in Go memory, and a [Sink]. It is safe for concurrent use.
type Ring struct {
	link   *link.Link
	stamps bool
	// ready is set whenever a poll would return entries or an error, so
	// that an empty poll takes no lock.
	ready link.Flag

	mu    sync.Mutex // taken last; guards what follows
	depth int
	// From head on, ring has n entries to be polled, and purged ones among them.
	ring            []Completion
	head, n, purged int
	control         Control
}

// NewRing returns a ring of depth entries for the device on l, which its polls drive. It calls overrun when
// that happens, and fire when it is armed and fires. Neither may block.
func NewRing(l *transport.Link, depth int, overrun func(error), fire func()) *Ring {
	return &Ring{link: l, control: Control{OnOverrun: overrun, OnFire: fire}, depth: depth, ring: make([]Completion, depth), ready: link.NewFlag()}
}

// KeepTimestamps has r note when it takes each completion. Call it before r is used.
func (r *Ring) KeepTimestamps() { r.stamps = true }

// Depth returns the number of entries that r can hold.
func (r *Ring) Depth() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.depth
}

// Resize changes that number, keeping the entries.
func (r *Ring) Resize(depth int) error {
	r.mu.Lock()
	err := r.checkResize(depth)
	r.mu.Unlock()
	if err != nil {
		return err
	}
	ring := make([]Completion, depth) // without the lock, which the engine needs
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.checkResize(depth); err != nil {
		return err
	}
	r.depth = depth
	r.moveTo(ring)
	return nil
}

func (r *Ring) moveTo(ring []Completion) {
	r.compact()
	for i := range r.n {
		ring[i] = *r.at(i)
	}
	r.ring, r.head = ring, 0
}

func (r *Ring) checkResize(depth int) error {
	return cmp.Or(r.control.err, r.control.CheckResize(depth, r.n))
}

// Arm has the next completion that is added call notify: any, or only one that
// is solicited or has failed. It never narrows an arming.
func (r *Ring) Arm(solicitedOnly bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ring != nil { // else r is closed
		r.control.Arm(solicitedOnly)
	}
	return r.control.err
}

func (r *Ring) at(i int) *Completion {
	i += r.head
	if i >= len(r.ring) {
		i -= len(r.ring)
	}
	return &r.ring[i]
}

// Push adds c. If there is no room, r has overrun and fails for good.
func (r *Ring) Push(c *Completion) error {
	r.mu.Lock()
	err := r.reserve(c)
	if err == nil {
		r.add(c)
	}
	r.mu.Unlock()
	return err
}

// Reserve keeps room for c until PushReserved adds it, or fails as Push does.
func (r *Ring) Reserve(c *Completion) error {
	r.mu.Lock()
	err := r.reserve(c)
	r.mu.Unlock()
	return err
}

// PushReserved adds c, even if r has overrun since.
func (r *Ring) PushReserved(c *Completion) {
	r.mu.Lock()
	if r.control.reserved > 0 { // else r is closed
		r.add(c)
	}
	r.mu.Unlock()
}

func (r *Ring) reserve(c *Completion) error {
	err := r.control.Reserve(c, r.n, r.depth)
	if err != nil {
		c.Source.lost = true
		r.publish()
	}
	return err
}

func (r *Ring) add(c *Completion) {
	if r.n+r.purged == len(r.ring) {
		r.makeRoom()
	}
	slot := r.at(r.n + r.purged)
	*slot = *c
	if r.stamps {
		slot.Timestamp = r.link.Now().Sub(0)
	}
	r.n++
	c.Source.unpolled++
	r.publish()
	r.control.Added(c)
}

// publish brings ready up to date, which wakes a sleeper if there is cause.
func (r *Ring) publish() { r.ready.Set(r.n > 0 || r.control.err != nil && r.control.reserved == 0) }

// take gives visit at most limit entries and frees their work queue slots. A
// queue that has failed first gives up the entries that it holds.
func (r *Ring) take(limit int, visit func(i int, c *Completion)) (int, error) {
	if !r.ready.IsSet() {
		return 0, nil
	}
	r.mu.Lock()
	n, err := min(limit, r.n), error(nil)
	if r.n+r.control.reserved == 0 {
		err = r.control.err
	}
	for i := range n {
		c := r.pop()
		for r.purged > 0 && r.clearPurged(c) {
			c = r.pop()
		}
		visit(i, c)
		c.Source.Freed.Add(c.Frees)
		remove(c)
	}
	r.n -= n
	if r.purged > r.n {
		r.compact()
	}
	r.publish()
	r.mu.Unlock()
	return n, err
}

func (r *Ring) pop() *Completion {
	c := &r.ring[r.head]
	r.head++
	if r.head == len(r.ring) {
		r.head = 0
	}
	return c
}

// remove accounts for an entry that leaves the ring.
func remove(c *Completion) {
	s := c.Source
	s.unpolled--
	if s.unpolled == 0 {
		endWait(s)
	}
	c.Source, c.Cause = nil, nil // for the garbage collector
}

func endWait(s *Source) {
	if s.polled != nil {
		close(s.polled)
		s.polled = nil
	}
}

// Unpolled returns the number of entries from source.
func (r *Ring) Unpolled(source *Source) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return source.unpolled
}

// Abandoned returns a number that grows whenever completions of s are let go of unpolled.
func (s *Source) Abandoned() uint32 { return s.abandoned.Load() }

// AwaitPolled waits until r holds no entry from source, or its Abandoned is no longer
// the number given. It fails at once if r has refused an entry from source.
func (r *Ring) AwaitPolled(ctx context.Context, source *Source, abandoned uint32) error {
	polled, err := r.beginWait(source, abandoned)
	if polled == nil {
		return err
	}
	select {
	case <-polled:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Ring) beginWait(source *Source, abandoned uint32) (<-chan struct{}, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case source.lost:
		return nil, r.control.err
	case source.unpolled == 0, source.abandoned.Load() != abandoned:
		return nil, nil
	case source.polled == nil:
		source.polled = make(chan struct{})
	}
	return source.polled, nil
}

// Abandon leaves the entries from source to be polled, and ends the waits for that.
func (r *Ring) Abandon(source *Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if source.unpolled > 0 {
		source.abandoned.Add(1)
		endWait(source)
	}
}

// Close drops the entries and wakes those who wait. Every later poll fails.
func (r *Ring) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.compact()
	for i := range r.n {
		c := r.at(i)
		c.Source.abandoned.Add(1)
		c.Source.Freed.Add(c.Frees)
		remove(c)
	}
	r.ring, r.depth, r.head, r.n = nil, 0, 0, 0
	r.control = Control{err: errClosed}
	r.publish()
}
