//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"slices"
	"strconv"
	"sync"
)

// A Family is the processes under a seccomp filter that have one file mapped, as all do that have
// inherited it. It is safe for concurrent use.
type Family struct {
	file FileID

	mu       sync.Mutex
	searched bool
	members  []*Memory
}

// NewFamily looks for nobody until it is asked. The caller must close it.
func NewFamily(file FileID) *Family { return &Family{file: file} }

// Close also closes what Sharer has returned.
func (f *Family) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		_ = m.Close() // it is open
	}
	f.members, f.searched = nil, true
}

// Ended reports whether no member is left.
func (f *Family) Ended() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.update()
	return len(f.members) == 0
}

// Sharer returns a member that has the same memory at the same addresses, or nil.
func (f *Family) Sharer(shared []Piece, write bool) *Memory {
	f.mu.Lock()
	defer f.mu.Unlock()
	for lost := true; lost; lost = slices.ContainsFunc(f.members, (*Memory).Gone) {
		f.update()
		for _, m := range f.members {
			if m.has(shared, write) {
				return m
			}
		}
	}
	return nil
}

func (m *Memory) has(shared []Piece, write bool) bool {
	layout, err := m.pid.OpenLayout()
	if err != nil {
		return false
	}
	defer layout.Close()
	for _, want := range shared {
		parts, _ := m.pid.Check(layout, want.Start, want.End, write) // after an error there are none
		differs := func(p Piece) bool { return p.File != want.File || p.Offset-p.Start != want.Offset-want.Start }
		if len(parts) == 0 || slices.ContainsFunc(parts, differs) {
			return false
		}
	}
	return len(shared) > 0 && !m.Gone() // so the ID was still its own
}

// update searches at first, and whenever a member has ended: that may have left children.
func (f *Family) update() {
	before := len(f.members)
	f.members = slices.DeleteFunc(f.members, func(m *Memory) bool {
		gone := m.Gone()
		if gone {
			_ = m.Close() // it is open
		}
		return gone
	})
	if !f.searched || len(f.members) < before {
		f.searched = true
		f.search()
	}
}

// search lists the processes until it finds no new one, since a member may fork and end after a listing.
func (f *Family) search() {
	const mostListings = 8
	seen := map[int]bool{os.Getpid(): true}
	for _, m := range f.members {
		seen[int(m.pid)] = true
	}
	for range mostListings {
		entries, _ := os.ReadDir("/proc") // or nobody is found
		known := len(seen)
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err == nil && !seen[pid] {
				seen[pid] = true
				f.admit(Thread(pid))
			}
		}
		if len(seen) == known {
			return
		}
	}
}

// admit adds t if it belongs. Most processes have no filter, which is quicker to learn than their mappings.
func (f *Family) admit(t Thread) {
	const filtered = "2"
	field, _ := t.fields("status") // one that has gone has no filter
	if field("Seccomp") != filtered {
		return
	}
	m, err := t.Open(int(t))
	if err != nil {
		return
	}
	mappings, _ := t.Mappings() // nor mappings
	if slices.ContainsFunc(mappings, func(m Mapping) bool { return m.File == f.file }) {
		f.members = append(f.members, m)
	} else {
		_ = m.Close() // it is open
	}
}
