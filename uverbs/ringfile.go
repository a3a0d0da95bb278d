//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// The provider's doorbell is a write to the file, at an offset that only grows. The rings are where
// it would take a million million posts to get.
const ringsOffset = 1 << 46

// A ringFile is what a program has in the place of /dev/infiniband/uverbsN: a sparse file in
// memory, from which the provider maps its queues. It is on tmpfs, since inotify reports
// nothing about a memfd.
type ringFile struct {
	fd int
	// shared is the program's open file description, whose end inotify reports, and which holds a
	// lock until then. It is -1 once the program has closed its other descriptor for the context.
	shared        int
	device, inode uint64

	// With a limit on file size, the rings are at the file's start, and it takes no doorbells.
	sizeLimit                int
	takesDoorbells, refusing bool
	rung                     int64 // the offset of the next doorbell

	// Space is handed out in powers of two. Only what a ring needs of it takes memory.
	mapped [][]byte
	unused space           // the rest of the last mapping
	free   map[int][]space // by size
}

// A space is a part of the file, as we have mapped it.
type space struct {
	memory []byte
	offset int
}

func newRingFile(dir string) (f *ringFile, err error) {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) // the arguments are good
	f = &ringFile{shared: -1, sizeLimit: int(min(limit.Cur, math.MaxInt)), takesDoorbells: limit.Cur == unix.RLIM_INFINITY, free: map[int][]space{}}
	if f.fd, err = unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err = unix.Fstat(f.fd, &stat); err == nil {
		f.shared, err = unix.Open(f.path(), unix.O_RDWR|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	f.device, f.inode = stat.Dev, stat.Ino
	_ = unix.Flock(f.shared, unix.LOCK_EX|unix.LOCK_NB) // nobody else has the file yet
	if f.takesDoorbells {
		f.unused.offset = ringsOffset
	} else {
		f.refuseDoorbells()
	}
	return f, nil
}

func (f *ringFile) path() string { return fmt.Sprint("/proc/self/fd/", f.fd) }

// unshare lets the program's description end when the program is done with it.
func (f *ringFile) unshare() {
	if f.shared >= 0 {
		f.acceptDoorbells()
		_ = unix.Close(f.shared)
		f.shared = -1
	}
}

// refuseDoorbells has them fail with EINVAL, as a write does at the greatest offset.
func (f *ringFile) refuseDoorbells() {
	_, err := unix.Seek(f.shared, math.MaxInt64, io.SeekStart)
	f.refusing = err == nil && f.takesDoorbells
}

// acceptDoorbells undoes that.
func (f *ringFile) acceptDoorbells() {
	if f.refusing {
		f.refusing = false
		_, _ = unix.Seek(f.shared, f.rung, io.SeekStart) // it has just been there
	}
}

// abandoned reports whether the program's description has ended.
func (f *ringFile) abandoned() bool { return unix.Flock(f.fd, unix.LOCK_EX|unix.LOCK_NB) == nil }

func (f *ringFile) close() {
	f.unshare()
	for _, memory := range f.mapped {
		_ = unix.Munmap(memory)
	}
	_ = unix.Close(f.fd)
}

func spaceFor(size int) int { return 1 << bits.Len(uint(size-1)) }

// takeSpace returns one whose size is a power of two.
func (f *ringFile) takeSpace(size int) (s space, err error) {
	if free := f.free[size]; len(free) > 0 {
		s, f.free[size] = free[len(free)-1], free[:len(free)-1]
		return s, nil
	}
	if len(f.unused.memory) < size {
		const first, doublings = 1 << 20, 12 // few mappings, and little address space for few queues
		memory, err := unix.Mmap(f.fd, int64(f.unused.offset), max(size, first<<min(len(f.mapped), doublings)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return s, err
		}
		f.mapped, f.unused.memory = append(f.mapped, memory), memory
	}
	s = space{f.unused.memory[:size:size], f.unused.offset}
	f.unused = space{f.unused.memory[size:], f.unused.offset + size}
	return s, nil
}

// allocate returns zeroed memory, and its offset in the file.
func (f *ringFile) allocate(size int) (b []byte, offset int, err error) {
	size = (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1)
	s, err := f.takeSpace(spaceFor(size))
	if err != nil {
		return nil, 0, failure(unix.ENOMEM, "goroce cannot map a queue of %d bytes (%v): raise ulimit -v", size, err)
	}
	b = s.memory[:size]
	if s.offset+size > f.sizeLimit {
		f.release(b, s.offset)
		return nil, 0, failure(unix.ENOMEM, "a queue of %d bytes would take the context's file beyond the limit on file size: raise ulimit -f", size)
	}
	f.punch(int64(s.offset), int64(size)) // the program may have kept the last ring here mapped
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(f.fd, 0, int64(s.offset), int64(size))
	}
	if err != nil {
		f.release(b, s.offset)
		return nil, 0, failure(unix.ENOMEM, "/dev/shm has no room for a queue of %d bytes (%v): give it more, as with docker run --shm-size", size, err)
	}
	return b, s.offset, nil
}

func (f *ringFile) release(b []byte, offset int) {
	f.punch(int64(offset), int64(len(b)))
	f.free[cap(b)] = append(f.free[cap(b)], space{b[:cap(b)], offset})
}

// A doorbell is a command POST_SEND without requests.
const doorbellSize, doorbellQP = 32, 16

// doorbells yields the QP of each that has been written since the last call. What is not there yet
// reads as zeros.
func (f *ringFile) doorbells() iter.Seq[handle] {
	const (
		discardEvery = 64 << 10
		// A program that keeps ringing must not keep the host's lock. It raises a new event.
		mostAtOnce = 1 << 20
	)
	return func(yield func(handle) bool) {
		var page [64 * doorbellSize]byte
		for i := 0; i < mostAtOnce/64 && f.takesDoorbells; i++ {
			n, _ := unix.Pread(f.fd, page[:], f.rung) // the program may have cut the file short
			for doorbell := range slices.Chunk(page[:max(n, 0)&^(doorbellSize-1)], doorbellSize) {
				q := handle(order.Uint32(doorbell[doorbellQP:]))
				if q == 0 || !yield(q) {
					return
				}
				f.rung += doorbellSize
				if f.rung%discardEvery == 0 {
					f.punch(f.rung-discardEvery, discardEvery)
				}
			}
			if n < len(page) {
				return
			}
		}
	}
}

func (f *ringFile) punch(offset, size int64) {
	_ = unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size) // tmpfs has it
}
