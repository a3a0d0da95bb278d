package qp

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// Faults above the wire, for package verbstest. They are for audited devices alone.

type tampering struct {
	permits int // requests that may start although the device holds work back
	forced  map[target]forcing
}

type forcing struct {
	status abi.Status
	fired  *atomic.Bool
}

type target struct {
	receive bool
	id      uint64
}

var errForced = errors.New("the test forced this status")

// tamper runs f with the link's lock held, and then the engine.
func (e *engine) tamper(f func()) {
	e.link.Lock()
	defer e.link.Run()
	f()
}

// SetHolding sets whether requests wait in their send queues until they are
// permitted. Those that the engine has seen already go on.
func (d *Device) SetHolding(holding bool) {
	d.tamper(func() {
		d.holding = holding
		for _, qpn := range slices.Sorted(maps.Keys(d.qps)) {
			q := d.qps[qpn]
			q.watch.permits = 0
			d.doorbells.Ring(&q.button)
		}
	})
}

// Permit lets n more of the QP's requests start, posted already or not. It
// reports whether the device holds work back.
func (q *QP) Permit(n int) (holding bool) {
	q.e.tamper(func() {
		holding = q.e.holding
		q.watch.permits += min(n, 1<<30-q.watch.permits)
		q.e.doorbells.Ring(&q.button)
	})
	return holding
}

// Force makes the oldest request with an ID, or else the next, fail with status.
// It reports false, and does nothing, if that request is under way behind another.
func (q *QP) Force(receive bool, id uint64, status abi.Status, fired *atomic.Bool) (ok bool) {
	q.e.tamper(func() {
		r := &q.req
		for p := q.sq.head; !receive && p != r.tail; p = q.sq.after(p) {
			switch w := q.sq.at(p); {
			case w.ID != id:
				continue
			case p == q.sq.head:
				q.failRequest(status, errForced)
			case q.sq.between(q.sq.head, p) < q.sq.between(q.sq.head, r.fresh):
				return
			default:
				w.Fault = &abi.Fault{Status: status, Cause: errForced}
			}
			ok = true
			fired.Store(true)
			return
		}
		if ok = true; q.watch.forced == nil {
			q.watch.forced = map[target]forcing{}
		}
		q.watch.forced[target{receive, id}] = forcing{status, fired}
	})
	return ok
}

func (t *tampering) take(about target) (status abi.Status, forced bool) {
	f, forced := t.forced[about]
	if forced {
		delete(t.forced, about)
		f.fired.Store(true)
	}
	return f.status, forced
}

// admit shows the requester what has been posted, as far as the test allows.
func (q *QP) admit() {
	t, r := &q.watch.tampering, &q.req
	for end := q.sq.tail(); r.tail != end && (!q.e.holding || t.permits > 0); r.tail = q.sq.after(r.tail) {
		w := q.sq.at(r.tail)
		if status, forced := t.take(target{false, w.ID}); forced {
			w.Fault = &abi.Fault{Status: status, Cause: errForced}
		}
		t.permits = max(0, t.permits-1)
	}
}

// forcedRefusal returns why the message that has reached w must fail, or nil.
func (q *QP) forcedRefusal(w *abi.Recv) *refusal {
	status, forced := q.watch.take(target{true, w.ID})
	if !forced {
		return nil
	}
	// The sender hears what it would of a real failure with that status.
	naks := map[abi.Status]wire.Syndrome{
		abi.LocalLength: wire.NAKInvalidRequest, abi.RemoteInvalidRequest: wire.NAKInvalidRequest, abi.LocalAccess: wire.NAKAccess,
	}
	return &refusal{nak: cmp.Or(naks[status], wire.NAKOperational), status: status, cause: errForced}
}

// Fail moves the QP to ERR, unless it is in RESET.
func (q *QP) Fail(cause error) {
	q.e.tamper(func() {
		if q.State() != abi.Reset {
			q.fail(cause)
		}
	})
}

// SetDown sets whether the port loses all packets, and reports whether that is a change.
func (d *Device) SetDown(down bool) (changed bool) {
	d.tamper(func() { changed = d.down.Swap(down) != down })
	return changed
}

// Down reports whether the port is.
func (d *Device) Down() bool { return d.down.Load() }

// Down implements link.Port.
func (e driven) Down() bool { return e.down.Load() }

func (e *engine) discard(out *link.Batch) {
	e.counters.Add(stats.DropPortDown, len(out.Packets))
	clear(out.Packets)
	out.Packets = out.Packets[:0]
}
