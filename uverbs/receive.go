//go:build linux && (amd64 || arm64)

package uverbs

import (
	"time"

	"github.com/goroce/goroce/verbs"
)

// A provider rings no doorbell for a receive. So the protocol asks for them when a message
// finds none, with the gate held.

// refill also reports a receive that overlaps the one before it. Test programs post one buffer many
// times on purpose, and datagrams may share the place of their headers, so those are let pass.
func (q *queuePair) refill() {
	var a verbs.SGE
	var before uint64
	for q.receives.Len() > 0 {
		wr := q.receives.Peek()
		if q.PostRecv(wr) != nil {
			return
		}
		q.receives.Advance()
		var b verbs.SGE
		if len(wr.SGL) > 0 && q.typ != verbs.UD {
			b = wr.SGL[len(wr.SGL)-1]
		}
		start, end := max(a.Addr, b.Addr), min(a.Addr+uint64(a.Length), b.Addr+uint64(b.Length))
		if a.LKey == b.LKey && a.Addr != b.Addr && start < end {
			q.ctx.report("posted receives overlap: RECV %d on %v shares %d bytes with RECV %d, so one message may overwrite the other",
				wr.ID, q.QP, end-start, before)
		}
		a, before = b, wr.ID
	}
}

// flushReceives has a QP that has failed flush what is in its queue, and what is put there later.
func (q *queuePair) flushReceives() {
	if !q.flushing.Swap(true) {
		q.keepFlushing(0)
	} else {
		q.flushOnce()
	}
}

// flushOnce reports whether the QP has failed, and whether it had receives.
func (q *queuePair) flushOnce() (failed, found bool) {
	if q.receives == nil || q.closed || q.State() != verbs.StateError {
		return false, false
	}
	q.ctx.dev.WithGate(func() {
		found = q.receives.Len() > 0
		q.refill()
	})
	return true, found
}

// keepFlushing looks ever less often, since nothing tells of a new receive.
func (q *queuePair) keepFlushing(waited time.Duration) {
	failed, found := q.flushOnce()
	if !failed {
		q.flushing.Store(false)
		return
	}
	wait := min(2*waited, time.Second)
	if found || wait == 0 {
		wait = time.Millisecond
	}
	q.ctx.host.core.After(wait, func() { q.keepFlushing(wait) })
}
