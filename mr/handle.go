package mr

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/internal/errs"
)

// A Handle is a slot whose key work requests change: a fast-registration region
// or a window. It is safe for concurrent use.
type Handle struct {
	table   *Table
	kind    Kind
	first   *Region                // with which the slot was allocated
	last    atomic.Pointer[Region] // which the slot held when it was freed
	copying atomic.Int32

	mu        sync.Mutex // guards the staged mapping
	pages     [][]byte
	pageShift uint8 // zero while nothing is staged
	addr      uint64
	length    uint64
}

// Alloc returns a handle whose key is not yet valid. Only a fast-registration
// region has pages.
func (t *Table) Alloc(pd PD, kind Kind, maxPages int) (*Handle, error) {
	h := &Handle{table: t, kind: kind, pages: make([][]byte, 0, min(max(maxPages, 0), MaxPages))}
	h.first = &Region{pd: pd, dyn: &dynamic{handle: h}}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.insert(h.first); err != nil {
		return nil, err
	}
	if !t.hasHandles.Load() {
		t.hasHandles.Store(true)
	}
	return h, nil
}

// Region returns what the handle's slot holds now, and whether its key is valid.
func (h *Handle) Region() (r *Region, valid bool) {
	r = h.table.lookup(h.first.key)
	if r.dyn == nil || r.dyn.handle != h {
		return h.last.Load(), false
	}
	return r, r.open.Load() != 0
}

// Parent returns the region that a window is bound to, or nil.
func (h *Handle) Parent() *Region {
	if r, valid := h.Region(); valid {
		return r.dyn.parent
	}
	return nil
}

// Map stages at address addr the longest prefix of bufs that a list of the
// handle's pages can hold, up to most bytes, and returns its length.
func (h *Handle) Map(bufs [][]byte, addr uint64, pageSize int, most uint64) (n int, err error) {
	const smallest, largest = 512, 1 << 30
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.pages)
	h.pages, h.pageShift, h.addr, h.length = h.pages[:0], 0, addr, 0
	if pageSize < smallest || pageSize > largest || pageSize&(pageSize-1) != 0 {
		return 0, errs.Invalid.Errorf("pageSize is %d, not a power of two from %d to 2^30", pageSize, smallest)
	}
	for size := uint64(pageSize); n < len(bufs); n++ {
		b, at := bufs[n], (addr+h.length)%size
		length := uint64(len(b))
		tooMany := uint64(len(h.pages))+(at+length+size-1)/size > uint64(cap(h.pages))
		if length > 0 && (tooMany || h.length+length > most || h.length > 0 && at != 0) {
			if h.length > 0 {
				break
			} else if tooMany {
				return 0, errs.Limit.Errorf("buffer %d, of %d bytes, needs more than the region's %d pages", n, length, cap(h.pages))
			}
			return 0, errs.Limit.Errorf("buffer %d has %d bytes, more than the device's MaxMRSize of %d", n, length, most)
		}
		h.length += length
		for ; len(b) > 0; at = 0 {
			page := b[:min(uint64(len(b)), size-at)]
			h.pages, b = append(h.pages, page), b[len(page):]
		}
	}
	if err := checkRange(addr, h.length); err != nil {
		return 0, err
	}
	h.pageShift = uint8(bits.TrailingZeros(uint(pageSize)))
	return n, nil
}

// newRegion makes a region and its list of n pages in one allocation.
func newRegion(n int) *Region {
	switch {
	case n == 0:
		return withPages(func(*struct{}) [][]byte { return nil })
	case n <= 4:
		return withPages(func(a *[4][]byte) [][]byte { return a[:n] })
	case n <= 16:
		return withPages(func(a *[16][]byte) [][]byte { return a[:n] })
	case n <= 64:
		return withPages(func(a *[64][]byte) [][]byte { return a[:n] })
	case n <= 256:
		return withPages(func(a *[256][]byte) [][]byte { return a[:n] })
	}
	return withPages(func(a *[MaxPages][]byte) [][]byte { return a[:n] })
}

func withPages[A any](slice func(*A) [][]byte) *Region {
	block := new(struct {
		pages  A
		region Region
		dyn    dynamic
	})
	block.region.dyn, block.dyn.pages.pages = &block.dyn, slice(&block.pages)
	return &block.region
}

func (h *Handle) checkKey(key Key) error {
	if key.index() != h.first.key.index() {
		now, _ := h.Region()
		return errs.Invalid.Errorf("key %v cannot be given to the %v with key %v: only the low byte may differ", key, h.kind, now.key)
	}
	return nil
}

// Snapshot returns the region that registering the staged mapping will install.
func (h *Handle) Snapshot(key Key, access Access, by Origin) (*Region, error) {
	access &^= hints
	if err := h.checkKey(key); err != nil {
		return nil, err
	}
	if err := CheckAccess(access); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pageShift == 0 {
		return nil, errs.Invalid.Errorf("the region with key %v has nothing staged: call Map first", key)
	}
	r := newRegion(len(h.pages))
	r.key, r.access, r.pd, r.addr, r.length = key, access, h.first.pd, h.addr, h.length
	r.open.Store(uint64(r.pd))
	d := r.dyn
	copy(d.pages.pages, h.pages)
	d.handle, d.madeBy, d.pages.shift, d.pages.skew = h, by, h.pageShift, h.addr&(1<<h.pageShift-1)
	r.memory = &d.pages
	return r, nil
}

// window returns the region that a bind to length bytes at addr of parent will
// install. With no parent, that unbinds the window.
func (h *Handle) window(key Key, parent *Region, addr, length uint64, access Access, by Origin) *Region {
	r := newRegion(0)
	r.key, r.access, r.pd = key, access&^ZeroBased, h.first.pd
	d := r.dyn
	d.handle, d.madeBy, d.parent = h, by, parent
	if parent == nil {
		return r
	}
	r.open.Store(uint64(r.pd) | windowBit)
	r.length = length
	if access&ZeroBased == 0 {
		r.addr = addr
	}
	if offset := addr - parent.addr; parent.memory != nil {
		r.memory, r.base = parent.memory, parent.base+offset
	} else {
		r.slice = parent.slice[offset:][:length]
	}
	return r
}
