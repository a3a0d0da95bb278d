package qp

import (
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
)

// A position counts entries modulo twice the size of their queue, which tells
// a full queue from an empty one without a division or a spare slot.
type position uint32

// A workQueue is a ring that posters fill and the engine completes, sharing no
// lock. From source.Polled to head the entries are done but not yet free; from
// head to posted they are the engine's.
type workQueue[E any] struct {
	entries []E
	cq      *cq.Queue
	source  abi.Source

	mu     sync.Mutex // the posting lock
	posted atomic.Uint32
	head   position
}

func newSendEntries(caps abi.Caps) []abi.Send {
	entries := make([]abi.Send, caps.SendWR)
	sges, inline := make([]abi.SGE, caps.SendWR*caps.SendSGE), make([]byte, caps.SendWR*caps.Inline)
	for i := range entries {
		entries[i].SGL = sges[i*caps.SendSGE:][:0:caps.SendSGE]
		entries[i].Inline = inline[i*caps.Inline:][:0:caps.Inline]
	}
	return entries
}

func newRecvEntries(depth, maxSGE int) []abi.Recv {
	entries, sges := make([]abi.Recv, depth), make([]abi.SGE, depth*maxSGE)
	for i := range entries {
		entries[i].SGL = sges[i*maxSGE:][:0:maxSGE]
	}
	return entries
}

func (w *workQueue[E]) at(p position) *E {
	if size := position(len(w.entries)); p >= size {
		p -= size
	}
	return &w.entries[p]
}

func (w *workQueue[E]) after(p position) position {
	if p++; p == position(2*len(w.entries)) {
		return 0
	}
	return p
}

func (w *workQueue[E]) tail() position { return position(w.posted.Load()) }
func (w *workQueue[E]) pending() bool  { return w.head != w.tail() }
func (w *workQueue[E]) front() *E      { return w.at(w.head) }

// post has write fill n entries, stops at its first error or with errFull, and
// hands the engine those that were filled. The posting lock is held.
func (w *workQueue[E]) post(n int, errFull error, write func(i int, entry *E) error) (filled int, err error) {
	tail, size := w.tail(), position(len(w.entries))
	for ; filled < n; filled++ {
		polled := position(w.source.Polled.Load())
		if tail == polled+size || polled == tail+size {
			err = errFull
			break
		}
		if err = write(filled, w.at(tail)); err != nil {
			break
		}
		tail = w.after(tail)
	}
	if filled > 0 {
		w.posted.Store(uint32(tail))
	}
	return filled, err
}

// skip finishes the front entry without a completion.
func (w *workQueue[E]) skip() { w.head = w.after(w.head) }

// complete finishes the front entry with c, which the entry must not outlive:
// a poster may reuse it as soon as c is polled.
func (w *workQueue[E]) complete(c *abi.Completion) error {
	w.skip()
	c.Source, c.Next = &w.source, uint32(w.head)
	return w.cq.Push(c)
}

// reset discards the entries and their unpolled completions. The link's lock
// and the posting lock are held.
func (w *workQueue[E]) reset() {
	w.cq.Purge(&w.source)
	w.head = 0
	w.posted.Store(0)
	w.source.Polled.Store(0)
}

// PostSend has write fill n entries of the send queue, and returns how many it
// filled before the first error. It takes no lock but the queue's own.
func (q *QP) PostSend(n int, write func(i int, entry *abi.Send) error) (posted int, err error) {
	q.sq.mu.Lock()
	switch state := q.State(); {
	case q.closed:
		err = q.errClosed()
	case len(q.sq.entries) == 0:
		err = errs.Limit.Errorf("QP %#x has no send queue: its MaxSendWR is 0", q.num)
	case state < abi.RTS:
		err = errs.State.Errorf("QP %#x is in %v: connect it, or move it to RTS, first", q.num, state)
	default:
		posted, err = q.sq.post(n, errs.SendQueueFull, func(i int, w *abi.Send) error {
			if err := write(i, w); err != nil {
				return err
			}
			if w.Op.Fetches() && q.attr.MaxReadAtomic == 0 && state != abi.Error {
				return errs.Invalid.Errorf("QP %#x may have no %v outstanding: its MaxReadAtomic is 0", q.num, w.Op)
			}
			return nil
		})
	}
	q.sq.mu.Unlock()
	if posted > 0 {
		q.ring()
	}
	return posted, err
}

// PostRecv is PostSend for the receive queue.
func (q *QP) PostRecv(n int, write func(i int, entry *abi.Recv) error) (posted int, err error) {
	q.rq.mu.Lock()
	switch {
	case q.closed:
		err = q.errClosed()
	case len(q.rq.entries) == 0:
		err = errs.Limit.Errorf("QP %#x has no receive queue: its MaxRecvWR is 0", q.num)
	case q.State() == abi.Reset:
		err = errs.State.Errorf("QP %#x is in RESET: connect it, or move it to INIT, first", q.num)
	default:
		posted, err = q.rq.post(n, errs.RecvQueueFull, write)
	}
	q.rq.mu.Unlock()
	if posted > 0 && q.State() == abi.Error {
		q.ring()
	}
	return posted, err
}

func (q *QP) ring() {
	q.e.doorbells.Ring(&q.button)
	q.e.link.Kick()
}
