package observe

import (
	"cmp"
	"hash/maphash"
	"reflect"
	"slices"

	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/mr"
)

// The auditor's lock guards all in this file.

// A span is a piece of memory. Regions may overlap, so only real addresses tell
// whether two requests do; what is registered is on the heap, and does not move.
type span struct {
	start, end uintptr
	owner      *request
}

func spanOf(b []byte, owner *request) span {
	start := reflect.ValueOf(&b[0]).Pointer()
	return span{start, start + uintptr(len(b)), owner}
}

func (s span) overlap(t span) int {
	return int(max(min(s.end, t.end), max(s.start, t.start)) - max(s.start, t.start))
}

var seed = maphash.MakeSeed()

// checksum uses package maphash because the race detector does not see its reads,
// which are not the program's.
func (r *request) checksum() (sum uint64) {
	_ = guard.Do(func() { // the device reports memory that has gone
		for _, b := range r.reads {
			sum = sum*31 + maphash.Bytes(seed, b)
		}
	})
	return sum
}

// guard begins to watch the bytes that r sends.
func (a *Auditor) guard(r *request) {
	if a.checks&ChangedBuffers != 0 && len(r.reads) > 0 {
		r.sum, r.entry = r.checksum(), a.sending.PushBack(r)
	}
}

func (a *Auditor) excuse(r *request) {
	if r.entry != nil {
		a.sending.Remove(r.entry)
		r.entry, r.reads = nil, nil
	}
}

func (a *Auditor) done(r *request) {
	if r.entry != nil && !r.unseen {
		r.unseen = true
		a.unseen = append(a.unseen, r)
	}
}

// A fast network has sent a request's bytes before its post returns, but the
// program may change them only once it can know that. So they are compared just
// before the first thing that could tell it, and not after.

// release ends the watch on the requests that are done and known to be.
func (a *Auditor) release(known func(*request) bool) {
	a.unseen = slices.DeleteFunc(a.unseen, func(r *request) bool {
		if r.entry != nil && known(r) {
			a.verify(r)
		}
		return r.entry == nil
	})
}

// Polled comes before the program sees completions or an event of d. With hasData,
// those say something of what peers have done: a message, a READ's result.
func (d *Device) Polled(hasData bool) {
	d.audit(func() {
		d.noteGoroutine()
		d.release(func(r *request) bool {
			return int32(r.queue.freed.Load()-r.slot) > 0 || hasData && (r.queue.d == d || r.to == d.Addr || r.to.Addr().IsMulticast())
		})
	})
}

// Looked comes before the program looks at memory that d's peers write.
func (d *Device) Looked() {
	d.audit(func() {
		d.release(func(r *request) bool { return r.to == d.Addr || d.storedTo && r.queue.d == d })
		d.storedTo = false
	})
}

// verify ends the watch on r's bytes.
func (a *Auditor) verify(r *request) {
	if r.entry != nil && r.checksum() != r.sum {
		a.report(r.posted, "a send buffer changed between post and completion: the bytes of %v; "+
			"leave them alone until its completion, or a later one of that queue, has been polled, or use SendInline", r)
	}
	a.excuse(r)
}

// invalidated says that no byte moves through key any more, so that its memory is the program's again.
func (d *Device) invalidated(key mr.Key) {
	d.verifyIf(func(r *request) bool { return r.queue.d == d && r.names(key) })
}

// verifyIf ends the watch on the requests that it selects, done or not.
func (a *Auditor) verifyIf(selects func(*request) bool) {
	for e := a.sending.Front(); e != nil; {
		r := e.Value.(*request)
		e = e.Next() // before verify removes r
		if selects(r) {
			a.verify(r)
		}
	}
}

// stores comes before d stores to b, which is not empty. That is not the program's doing.
func (d *Device) stores(b []byte) {
	stored := spanOf(b, nil)
	d.storedTo = true
	d.verifyIf(func(r *request) bool {
		return slices.ContainsFunc(r.reads, func(sent []byte) bool { return spanOf(sent, nil).overlap(stored) > 0 })
	})
}

// place returns the first posted span that ends after s starts.
func (a *Auditor) place(s span) int {
	i, _ := slices.BinarySearchFunc(a.receives, s.start+1, func(t span, addr uintptr) int { return cmp.Compare(t.end, addr) })
	return i
}

// reserve takes the memory of a receive, unless another has it.
func (a *Auditor) reserve(r *request) {
	if a.checks&OverlappingReceives == 0 {
		r.takes = nil
	}
	for _, b := range r.takes {
		s := spanOf(b, r)
		i := a.place(s)
		if i == len(a.receives) || a.receives[i].overlap(s) == 0 {
			a.receives = slices.Insert(a.receives, i, s)
			continue
		}
		a.reportOverlap(r, a.receives[i].owner, a.receives[i].overlap(s))
	}
}

func (a *Auditor) reportOverlap(r, earlier *request, bytes int) {
	a.report(r.posted, "posted receives overlap: %v shares %d bytes with %v, so one message may overwrite the other", r, bytes, earlier)
}

func (a *Auditor) unreserve(r *request) {
	for _, b := range r.takes {
		s := spanOf(b, r)
		if i := a.place(s); i < len(a.receives) && a.receives[i] == s {
			a.receives = slices.Delete(a.receives, i, i+1)
		}
	}
	r.takes = nil
}
