package qp

import (
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/mr"
)

// A position counts entries modulo twice the size of their queue, which tells
// a full queue from an empty one without a division or a spare slot.
type position uint32

// A workQueue is a ring that posters fill and the engine completes, sharing no
// lock. From head to posted the entries are the engine's. Those before head are
// done, but count against the size until polling frees them.
type workQueue[E any] struct {
	entries []E
	outlet  outlet

	mu     sync.Mutex // the posting lock; guards the next three
	taken  uint32     // slots ever filled
	end    position   // of those, including the post in progress
	filled int        // by that post
	freed  atomic.Uint32
	posted atomic.Uint32

	head    position
	skipped uint32 // entries done since the last completion
}

func newSendEntries(cfg *Config) []Send {
	entries := make([]Send, cfg.SendWR)
	sges, inline := make(mr.List, cfg.SendWR*cfg.SendSGE), make([]byte, cfg.SendWR*cfg.Inline)
	for i := range entries {
		entries[i].SGL = sges[i*cfg.SendSGE:][:0:cfg.SendSGE]
		entries[i].Inline = inline[i*cfg.Inline:][:0:cfg.Inline]
	}
	if cfg.Type == UD {
		dests := make([]Dest, cfg.SendWR)
		for i := range entries {
			entries[i].To = &dests[i]
		}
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
	p++
	if p == position(2*len(w.entries)) {
		return 0
	}
	return p
}

func (w *workQueue[E]) tail() position { return position(w.posted.Load()) }
func (w *workQueue[E]) pending() bool  { return w.head != w.tail() }
func (w *workQueue[E]) front() *E      { return w.at(w.head) }

// length returns the number of entries that are the engine's.
func (w *workQueue[E]) length() int { return w.between(w.head, w.tail()) }

func (w *workQueue[E]) between(from, to position) int {
	n := int(to) - int(from)
	if n < 0 {
		n += 2 * len(w.entries)
	}
	return n
}

// next returns the entry to fill, or nil if the queue is full. It, add and publish need
// the posting lock.
func (w *workQueue[E]) next() *E {
	if w.taken-w.freed.Load() == uint32(len(w.entries)) {
		return nil
	}
	return w.at(w.end)
}

func (w *workQueue[E]) add() { w.taken, w.end, w.filled = w.taken+1, w.after(w.end), w.filled+1 }

// publish hands the engine the entries that have been added, and returns their number.
func (w *workQueue[E]) publish() (n int) {
	n, w.filled = w.filled, 0
	if n > 0 {
		w.posted.Store(uint32(w.end))
	}
	return n
}

// skip finishes the front entry without a completion.
func (w *workQueue[E]) skip() {
	w.head = w.after(w.head)
	w.skipped++
}

// reset discards the entries and their unpolled completions. The gate and the posting
// lock are held.
func (w *workQueue[E]) reset() {
	w.outlet.sink.Purge(&w.outlet.source)
	w.head, w.end, w.taken, w.skipped = 0, 0, 0, 0
	w.posted.Store(0)
	w.freed.Store(0)
}
