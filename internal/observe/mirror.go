package observe

import (
	"container/list"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/mr"
)

// A request is a work request, as the checks see it.
type request struct {
	op         cq.Op
	id         uint64
	keys       []mr.Key // of the regions that it needs
	reads      [][]byte // the memory that it sends from
	takes      [][]byte // that of a receive
	unsignaled bool
	to         netip.AddrPort

	queue  *mirror
	posted Site
	serial int
	slot   uint32 // those that its queue had taken before it
	unseen bool
	sum    uint64
	entry  *list.Element // in the auditor's sending
}

func (r *request) String() string {
	return fmt.Sprintf("%v %d on %v of %v%s", r.op, r.id, r.queue.owner, r.queue.d.Addr, r.posted.format(" (posted at %v)"))
}

func index(key mr.Key) uint32 { return uint32(key >> 8) }

// names reports whether r uses the region of key, in any rotation.
func (r *request) names(key mr.Key) bool {
	return slices.ContainsFunc(r.keys, func(k mr.Key) bool { return index(k) == index(key) })
}

// A mirror is the auditor's record of a work queue. Its methods need the auditor's lock.
type mirror struct {
	d     *Device
	owner fmt.Stringer   // a QP or an SRQ
	freed *atomic.Uint32 // slots, by polling

	taken      uint32
	requests   fifo.Queue[*request]
	last       *request
	spare      []*request // that have left, and that nothing points to
	unsignaled int        // the newest requests, in a row
	flushing   bool
	users      int // the QPs that take from it
}

// newRequest returns one that is zero, but for the capacity of its keys.
func (q *mirror) newRequest() *request {
	n := len(q.spare) - 1
	if n < 0 {
		return new(request)
	}
	r := q.spare[n]
	q.spare = q.spare[:n]
	*r = request{keys: r.keys[:0]}
	return r
}

func (q *mirror) post(r *request) {
	d := q.d
	d.serial++
	r.queue, r.posted, r.serial, r.slot = q, d.here(), d.serial, q.taken
	q.taken++
	if q.requests.Len() == 0 {
		d.queues[q] = true
	}
	q.requests.Push(r)
	q.last = r
	q.unsignaled++
	if !r.unsignaled {
		q.unsignaled = 0
	}
	for _, key := range r.keys {
		d.keyUses[index(key)]++
	}
	if !q.flushing {
		d.guard(r)
		d.reserve(r)
	}
}

// finish removes the oldest request, before its completion can be polled.
func (q *mirror) finish() {
	r := q.pop()
	q.d.done(r)
	if q.d.OtherProcess { // whose memory is not watched
		q.spare = append(q.spare, r)
	}
}

func (q *mirror) pop() *request {
	r := q.requests.Pop()
	if q.requests.Len() == 0 {
		delete(q.d.queues, q)
	}
	for _, key := range r.keys {
		q.d.keyUses[index(key)]--
		if q.d.keyUses[index(key)] == 0 {
			delete(q.d.keyUses, index(key))
		}
	}
	q.d.unreserve(r)
	return r
}

// setFlushing says whether the queue's requests are being flushed, so that none will touch its memory.
func (q *mirror) setFlushing(flushing bool) {
	q.flushing = flushing
	if !flushing {
		return
	}
	for _, r := range slices.AppendSeq(slices.Clone(q.d.unseen), q.requests.All) {
		if r.queue == q {
			q.d.excuse(r)
			q.d.unreserve(r)
		}
	}
}

// reset discards the requests.
func (q *mirror) reset() {
	q.setFlushing(true)
	for q.requests.Len() > 0 {
		q.pop()
	}
	q.last, q.taken, q.unsignaled, q.flushing = nil, 0, 0, false
}

// checkFull follows the finding that all size slots are taken.
func (q *mirror) checkFull(size int) {
	if q.d.checks&StuckSendQueues != 0 && !q.flushing && q.unsignaled >= size {
		q.d.report(q.last.posted, "a send queue is full and can never drain: none of its %d requests is signaled, and only "+
			"polling a completion frees slots; the last is %v", size, q.last)
	}
}

// Deregistered says that the program has closed the region with the given key.
func (d *Device) Deregistered(key mr.Key) {
	d.audit(func() {
		d.invalidated(key)
		if d.checks&ClosedRegions != 0 && d.keyUses[index(key)] > 0 {
			d.reportUsers(key)
		}
	})
}

func (d *Device) reportUsers(key mr.Key) {
	var users []*request
	for q := range d.queues {
		for r := range q.requests.All {
			if !q.flushing && q.users > 0 && r.names(key) {
				users = append(users, r)
			}
		}
	}
	if len(users) > 0 {
		first, at := slices.MinFunc(users, func(x, y *request) int { return x.serial - y.serial }), d.here()
		d.report(at, "a region was closed under posted work: MR %#x was closed%s while %d requests still used it; the oldest is %v",
			uint32(key), at.format(" at %v"), len(users), first)
	}
}
