//go:build linux && (amd64 || arm64)

package hook

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/process"
)

// smallestPage divides the size of every page.
const smallestPage = 4096

// A stackCache is a waiting thread's memory, in which the stack from the stub's frame to the end of
// that page is read once and written once. libibverbs keeps a command and its response there. The stub
// has just written to the page, so no write that is put off would have failed.
type stackCache struct {
	thread     process.Thread
	start, end uint64 // the addresses that are cached
	loaded     bool
	bytes      [smallestPage]byte

	// What has been written, and where it belongs. Other threads may be using the bytes between.
	local  []unix.Iovec
	remote []unix.RemoteIovec
}

var stackCaches = sync.Pool{New: func() any { return new(stackCache) }}

// newStackCache returns one that the caller must close.
func newStackCache(thread process.Thread, start uint64) *stackCache {
	s := stackCaches.Get().(*stackCache)
	s.thread, s.start, s.end, s.loaded = thread, start, start-start%smallestPage+smallestPage, false
	return s
}

func (s *stackCache) close() {
	s.flush()
	stackCaches.Put(s)
}

// flush stores the writes in the order in which they began. It fails only if the thread has been
// killed, or has lost its stack.
func (s *stackCache) flush() {
	if len(s.local) > 0 {
		_, _ = unix.ProcessVMWritev(int(s.thread), s.local, s.remote, 0)
	}
	s.local, s.remote = s.local[:0], s.remote[:0]
}

// cached returns the copy of size bytes at addr, or nil if the caller must go to the thread.
func (s *stackCache) cached(addr uint64, size int) []byte {
	end := addr + uint64(size)
	if size == 0 || addr >= s.end || end <= s.start {
		return nil
	}
	if addr < s.start || end > s.end {
		s.flush()
		s.loaded = false
		return nil
	}
	if !s.loaded {
		_, err := s.thread.ReadAt(s.bytes[:s.end-s.start], int64(s.start))
		if err != nil {
			return nil
		}
		s.loaded = true
	}
	return s.bytes[addr-s.start:][:size]
}

func (s *stackCache) ReadAt(b []byte, addr int64) (int, error) {
	from := s.cached(uint64(addr), len(b))
	if from == nil {
		return s.thread.ReadAt(b, addr)
	}
	return copy(b, from), nil
}

func (s *stackCache) WriteAt(b []byte, addr int64) (int, error) {
	to := s.cached(uint64(addr), len(b))
	if to == nil {
		return s.thread.WriteAt(b, addr)
	}
	start, end := uintptr(addr), uintptr(addr)+uintptr(len(b))
	covers := func(r unix.RemoteIovec) bool { return r.Base <= start && end <= r.Base+uintptr(r.Len) }
	if !slices.ContainsFunc(s.remote, covers) {
		s.local = append(s.local, unix.Iovec{Base: &to[0], Len: uint64(len(b))})
		s.remote = append(s.remote, unix.RemoteIovec{Base: start, Len: len(b)})
	}
	return copy(to, b), nil
}
