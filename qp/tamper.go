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
	"github.com/goroce/goroce/internal/tamper"
	"github.com/goroce/goroce/transport/wire"
)

// These are a [tamper.Device] and a [tamper.QP].
type (
	tamperedDevice struct{ *engine }
	tamperedQP     struct{ *QP }
)

// Tamper returns the device as a test sees it.
func (d *Device) Tamper() tamper.Device { return tamperedDevice{&d.engine} }

// Tamper returns the QP as a test sees it.
func (q *QP) Tamper() tamper.QP { return tamperedQP{q} }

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

func (d tamperedDevice) SetHolding(holding bool) {
	d.tamper(func() {
		d.holding = holding
		for _, qpn := range slices.Sorted(maps.Keys(d.qps)) {
			q := d.qps[qpn]
			q.watch.permits = 0
			d.doorbells.Ring(&q.button)
		}
	})
}

func (q tamperedQP) Permit(n int) (holding bool) {
	q.e.tamper(func() {
		holding = q.e.holding
		q.watch.permits += min(n, 1<<30-q.watch.permits)
		q.e.doorbells.Ring(&q.button)
	})
	return holding
}

func (q tamperedQP) Force(receive bool, id uint64, status abi.Status, fired *atomic.Bool) (ok bool) {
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

func (q tamperedQP) Fail(cause error) {
	q.e.tamper(func() {
		if q.State() != abi.Reset {
			q.fail(cause)
		}
	})
}

func (d tamperedDevice) SetDown(down bool) (changed bool) {
	d.tamper(func() { changed = d.down.Swap(down) != down })
	return changed
}

// Down reports whether a test has taken the port down.
func (d *Device) Down() bool { return d.down.Load() }

// Down implements link.Port.
func (e driven) Down() bool { return e.down.Load() }

func (e *engine) discard(out *link.Batch) {
	e.counters.Add(stats.DropPortDown, len(out.Packets))
	clear(out.Packets)
	out.Packets = out.Packets[:0]
}
