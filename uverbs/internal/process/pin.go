//go:build linux && (amd64 || arm64)

package process

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/errs"
)

// forbidden is a page of our own that cannot be read.
var forbidden = sync.OnceValues(func() ([]byte, error) {
	return unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
})

// Populate faults in the pages from start up to end, which are at page boundaries, as reading or
// writing them would. It changes no byte, so other threads may be using them.
func (t Thread) Populate(start, end uint64, write bool) error {
	// Linux takes this many iovecs in a call, and pins at least this many pages at a time.
	const batch = 1024
	pageSize := uint64(os.Getpagesize())
	for ; start < end; start += batch * pageSize {
		pages := min(batch, (end-start)/pageSize)
		if write {
			if err := t.faultForWriting(start, pages*pageSize); err != nil {
				return err
			}
		}
		if err := t.readEachPage(start, pages); err != nil {
			return err
		}
	}
	return nil
}

// faultForWriting writes from memory that cannot be read. Linux pins the thread's pages first, and then
// fails to copy the first byte. So the result does not tell whether it could pin them.
func (t Thread) faultForWriting(start, length uint64) error {
	source, err := forbidden()
	if err == nil {
		local := []unix.Iovec{{Base: &source[:1][0], Len: 1}}
		_, _ = unix.ProcessVMWritev(int(t), local, []unix.RemoteIovec{{Base: uintptr(start), Len: int(length)}}, 0)
	}
	return err
}

func (t Thread) readEachPage(start, pages uint64) error {
	pageSize := uint64(os.Getpagesize())
	remote, bytes := make([]unix.RemoteIovec, pages), make([]byte, pages)
	for i := range pages {
		remote[i] = unix.RemoteIovec{Base: uintptr(start + i*pageSize), Len: 1}
	}
	n, err := unix.ProcessVMReadv(int(t), []unix.Iovec{{Base: &bytes[0], Len: pages}}, remote, 0)
	if n == len(bytes) || err != nil && !errors.Is(err, unix.EFAULT) {
		return err
	}
	return errs.Fault.Errorf("the memory at %#x can have no page: it is beyond the end of its file, its file system is full, or it is a device's",
		start+uint64(max(n, 0))*pageSize)
}

// MemlockLimit returns the bytes that the thread may pin, if that is less than this process may. The limit
// that both were started with does not count: it is often too low for RDMA, and only root can raise it.
func (t Thread) MemlockLimit() (bytes uint64, limited bool) {
	var ours, theirs unix.Rlimit
	err := errors.Join(unix.Getrlimit(unix.RLIMIT_MEMLOCK, &ours), unix.Prlimit(int(t), unix.RLIMIT_MEMLOCK, nil, &theirs))
	return theirs.Cur, err == nil && theirs.Cur < ours.Cur && !t.Capable(unix.CAP_IPC_LOCK)
}
