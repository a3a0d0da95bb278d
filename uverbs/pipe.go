//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A pipe is the end that we write to, which never blocks. Only programs have the other.
type pipe struct {
	fd            int
	device, inode uint64
	file          *os.File // owns fd
}

// newPipe has give pass the other end to a program. The pipe has room for one page, since Linux
// makes all of a user's new pipes small once they have too many pages together.
func newPipe(give func(end int) error) (*pipe, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer unix.Close(ends[0])
	var stat unix.Stat_t
	_, err := unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, 1)
	if err = errors.Join(err, unix.SetNonblock(ends[1], true), unix.Fstat(ends[1], &stat)); err == nil {
		err = give(ends[0])
	}
	if err != nil {
		_ = unix.Close(ends[1])
		return nil, err
	}
	return &pipe{ends[1], stat.Dev, stat.Ino, os.NewFile(uintptr(ends[1]), "pipe")}, nil
}

// drain takes back what the program has not read.
func (p *pipe) drain() ([]byte, error) {
	size, err := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	if size == 0 {
		return nil, err
	}
	// This end is its own, so that the program's stays blocking.
	fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", p.fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	unread := make([]byte, size)
	n, _ := unix.Read(fd, unread) // the program may have been quicker
	return unread[:max(n, 0)], nil
}

// abandoned reports whether every process has closed its end.
func (p *pipe) abandoned() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.fd)}}, 0)
	return n > 0
}

// whenAbandoned has f called with the host's lock once that is so, or p has been closed.
func (h *Host) whenAbandoned(p *pipe, f func()) {
	conn, _ := p.file.SyscallConn() // the file is not nil
	h.running.Go(func() {
		_ = conn.Read(func(uintptr) bool { return p.abandoned() }) // the loss of its readers wakes this
		h.later(f)
	})
}

// whileWritable calls f, without any lock, now and whenever a full pipe has room again, until f
// reports that it is done or p has been closed.
func (h *Host) whileWritable(p *pipe, f func() (done bool)) {
	conn, _ := p.file.SyscallConn() // the file is not nil
	h.running.Go(func() { _ = conn.Write(func(uintptr) bool { return f() }) })
}

func (p *pipe) close() { _ = p.file.Close() }
