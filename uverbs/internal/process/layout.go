//go:build linux && (amd64 || arm64)

package process

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// A Layout tells what is mapped in one address space. Its files stay with that, whichever threads end.
type Layout struct {
	maps    int
	pagemap int // -1 on a kernel that has none
}

// OpenLayout returns that of the address space which the thread has now. The caller must close it.
func (t Thread) OpenLayout() (*Layout, error) {
	maps, err := t.open("maps", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	pagemap, _ := t.open("pagemap", unix.O_RDONLY) // only speed depends on it
	return &Layout{maps, pagemap}, nil
}

// Close frees l.
func (l *Layout) Close() {
	_ = unix.Close(l.maps) // it is open
	if l.pagemap >= 0 {
		_ = unix.Close(l.pagemap)
	}
}

// Populated reports true only if [Thread.Populate] would have nothing to do, even for writing: each
// page from start up to end is present, anonymous, the process's alone, and not protected by
// userfaultfd. It never waits for a page, and so that it is quick it does not look at a long range.
func (l *Layout) Populated(start, end uint64) bool {
	const (
		mostPages, entrySize                           = 1024, 8
		exclusive, writeProtected, fileBacked, present = 1 << 56, 1 << 57, 1 << 61, 1 << 63
	)
	pageSize := uint64(os.Getpagesize())
	pages := (end - start) / pageSize
	if pages > mostPages {
		return false
	}
	var buffer [mostPages * entrySize]byte
	entries := buffer[:pages*entrySize]
	n, _ := unix.Pread(l.pagemap, entries, int64(start/pageSize*entrySize)) // a failure reads too little
	if n != len(entries) {
		return false
	}
	for ; len(entries) > 0; entries = entries[entrySize:] {
		if binary.NativeEndian.Uint64(entries)&(exclusive|writeProtected|fileBacked|present) != exclusive|present {
			return false
		}
	}
	return true
}
