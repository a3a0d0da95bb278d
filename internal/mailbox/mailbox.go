// Package mailbox is a queue of notices whose sender never waits.
package mailbox

import (
	"context"
	"sync"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/link"
)

// A Box is safe for concurrent use. Its lock is taken last.
type Box[T any, K comparable] struct {
	obsolete func(T) bool
	ready    link.Flag

	mu      sync.Mutex
	notices fifo.Queue[notice[T, K]]
	keys    map[K]int // how many of the notices have each
	sweepAt int
	err     error
}

type notice[T any, K comparable] struct {
	value T
	key   K // or zero
}

// New returns an empty box. It discards the notices for which obsolete, which must
// not block, comes to report true; so a box that nobody reads stays small.
func New[T any, K comparable](obsolete func(T) bool) *Box[T, K] {
	return &Box[T, K]{obsolete: obsolete, keys: map[K]int{}, ready: link.NewFlag()}
}

// Put adds a notice.
func (b *Box[T, K]) Put(v T) { b.Replace(*new(K), v) }

// Replace is Put, and discards any earlier notice with the same key. The zero key
// is the same as no other.
func (b *Box[T, K]) Replace(key K, v T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return
	}
	if b.notices.Len() >= b.sweepAt {
		for range b.notices.Len() {
			if old, wanted := b.pop(); wanted {
				b.push(old)
			}
		}
		b.sweepAt = 16 + 2*b.notices.Len()
	}
	b.push(notice[T, K]{v, key})
	b.ready.Set(true)
}

func (b *Box[T, K]) push(n notice[T, K]) {
	if n.key != *new(K) {
		b.keys[n.key]++
	}
	b.notices.Push(n)
}

// pop removes the oldest notice, and reports whether it is neither replaced nor obsolete.
func (b *Box[T, K]) pop() (n notice[T, K], wanted bool) {
	n = b.notices.Pop()
	if n.key != *new(K) {
		b.keys[n.key]--
		if b.keys[n.key] > 0 {
			return n, false
		}
		delete(b.keys, n.key)
	}
	return n, !b.obsolete(n.value)
}

// Take returns the oldest notice, waiting for one until ctx ends or b is closed.
// A notice that is ready wins over a context that is done.
func (b *Box[T, K]) Take(ctx context.Context, l *link.Link) (T, error) {
	if ctx == nil {
		return *new(T), errs.NilContext
	}
	for {
		v, ok, err := b.poll()
		if ok || err != nil {
			return v, err
		}
		if err := ctx.Err(); err != nil {
			return v, err
		}
		l.Sleep(ctx, &b.ready)
	}
}

func (b *Box[T, K]) poll() (v T, ok bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !ok && b.notices.Len() > 0 {
		if next, wanted := b.pop(); wanted {
			v, ok = next.value, true
		}
	}
	b.ready.Set(b.notices.Len() > 0 || b.err != nil)
	return v, ok, b.err
}

// Close discards the notices and makes every Take return err.
func (b *Box[T, K]) Close(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.notices, b.keys, b.err = fifo.Queue[notice[T, K]]{}, nil, err
	b.ready.Set(true)
}
