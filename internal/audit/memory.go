package audit

import (
	"cmp"
	"hash/maphash"
	"reflect"
	"slices"
)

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
	for _, b := range r.Reads {
		sum = sum*31 + maphash.Bytes(seed, b)
	}
	return sum
}

// guard begins to watch the bytes that r sends.
func (a *Auditor) guard(r *request) {
	if len(r.Reads) > 0 {
		r.sum, r.entry = r.checksum(), a.sending.PushBack(r)
	}
}

func (a *Auditor) excuse(r *request) {
	if r.entry != nil {
		a.sending.Remove(r.entry)
		r.entry = nil
	}
}

// Observe comes before whatever may tell the program that a request is done: a
// completion on any queue, or a look at memory. Until then it has had no right to
// change that request's bytes, though a fast network has long sent them. a may be nil.
func (a *Auditor) Observe() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.unseen {
		a.verify(r)
	}
	clear(a.unseen)
	a.unseen = a.unseen[:0]
}

// verify ends the watch on r's bytes.
func (a *Auditor) verify(r *request) {
	if r.entry != nil && r.checksum() != r.sum {
		a.report(r.posted, "a send buffer changed between post and completion: the bytes of %v; "+
			"leave them alone until its completion, or a later one of that queue, has been polled, or use SendInline", r)
	}
	a.excuse(r)
}

// Invalidated says that no byte moves through key any more, so that its memory is
// the program's again. d may be nil.
func (d *Device) Invalidated(key uint32) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.eachSending(func(r *request) {
		if r.queue.d == d && slices.Contains(r.Keys, key) {
			d.verify(r)
		}
	})
}

// eachSending lets f excuse the request that it is given.
func (a *Auditor) eachSending(f func(*request)) {
	for e := a.sending.Front(); e != nil; {
		r := e.Value.(*request)
		e = e.Next()
		f(r)
	}
}

// Stores comes before a device stores to b, which is not the program's doing.
// a may be nil.
func (a *Auditor) Stores(b []byte) {
	if a == nil || len(b) == 0 {
		return
	}
	stored := spanOf(b, nil)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.eachSending(func(r *request) {
		if slices.ContainsFunc(r.Reads, func(sent []byte) bool { return spanOf(sent, nil).overlap(stored) > 0 }) {
			a.excuse(r)
		}
	})
}

// place returns the first posted span that ends after s starts.
func (a *Auditor) place(s span) int {
	i, _ := slices.BinarySearchFunc(a.receives, s.start+1, func(t span, addr uintptr) int { return cmp.Compare(t.end, addr) })
	return i
}

// reserve takes the memory of a receive, unless another has it.
func (a *Auditor) reserve(r *request) {
	for _, b := range r.Takes {
		s := spanOf(b, r)
		i := a.place(s)
		if i == len(a.receives) || a.receives[i].overlap(s) == 0 {
			a.receives = slices.Insert(a.receives, i, s)
			continue
		}
		a.report(r.posted, "posted receives overlap: %v shares %d bytes with %v, so one message may overwrite the other",
			r, a.receives[i].overlap(s), a.receives[i].owner)
	}
}

func (a *Auditor) unreserve(r *request) {
	for _, b := range r.Takes {
		s := spanOf(b, r)
		if i := a.place(s); i < len(a.receives) && a.receives[i] == s {
			a.receives = slices.Delete(a.receives, i, i+1)
		}
	}
	r.Takes = nil
}
