// Package fifo is a first-in, first-out queue that allocates only to grow.
package fifo

// A Queue is empty as its zero value. It is not safe for concurrent use.
type Queue[T any] struct {
	ring    []T // its length is a power of two
	head, n int
}

// Len returns the number of values queued.
func (q *Queue[T]) Len() int { return q.n }

// Push adds v at the back.
func (q *Queue[T]) Push(v T) {
	if q.n == len(q.ring) {
		grown := make([]T, max(4, 2*q.n))
		copy(grown[copy(grown, q.ring[q.head:]):], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.n)&(len(q.ring)-1)] = v
	q.n++
}

// Front returns the oldest value. The queue must not be empty.
func (q *Queue[T]) Front() T { return q.ring[q.head] }

// At returns the i-th oldest value, which must be there.
func (q *Queue[T]) At(i int) T { return q.ring[(q.head+i)&(len(q.ring)-1)] }

// All yields the values, oldest first.
func (q *Queue[T]) All(yield func(T) bool) {
	for i := range q.n {
		if !yield(q.At(i)) {
			return
		}
	}
}

// Pop removes and returns the oldest value. The queue must not be empty.
func (q *Queue[T]) Pop() (v T) {
	v, q.ring[q.head] = q.ring[q.head], v
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.n--
	return v
}
