//go:build linux && (amd64 || arm64)

package core

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/process"
)

// A Pipe is the end that we write to, which never blocks. Only programs have the other.
type Pipe struct {
	FD   int
	ID   process.FileID
	file *os.File // owns FD
	host *Host
}

// NewPipe has give pass the other end to a program, and returns its number there. The pipe has room
// for few pages, since Linux makes all of a user's new pipes small once they have too many pages together.
// It has two because one event fills a pipe of one, and a read from a full pipe wakes Go's poller.
func (h *Host) NewPipe(give func(end int) (int, error)) (p *Pipe, fd int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, err
	}
	defer unix.Close(ends[0])
	var stat unix.Stat_t
	_, err = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, 2*os.Getpagesize())
	err = errors.Join(err, unix.SetNonblock(ends[1], true), unix.Fstat(ends[1], &stat))
	if err == nil {
		fd, err = give(ends[0])
	}
	if err != nil {
		_ = unix.Close(ends[1])
		return nil, 0, err
	}
	return &Pipe{ends[1], process.IDOf(stat), os.NewFile(uintptr(ends[1]), "pipe"), h}, fd, nil
}

// Drain takes back what the program has not read.
func (p *Pipe) Drain() ([]byte, error) {
	size, err := unix.IoctlGetInt(p.FD, unix.TIOCINQ)
	if size == 0 {
		return nil, err
	}
	// This end is its own, so that the program's stays blocking.
	fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", p.FD), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	unread := make([]byte, size)
	n, _ := unix.Read(fd, unread) // the program may have been quicker
	return unread[:max(n, 0)], nil
}

// Abandoned reports whether every process has closed its end.
func (p *Pipe) Abandoned() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.FD)}}, 0)
	return n > 0
}

// WhenAbandoned has f called with the host's lock once that is so, or p has been closed.
func (p *Pipe) WhenAbandoned(f func()) {
	conn, _ := p.file.SyscallConn() // the file is not nil
	p.host.Running.Go(func() {
		_ = conn.Read(func(uintptr) bool { return p.Abandoned() }) // the loss of its readers wakes this
		p.host.Later(f)
	})
}

// WhileWritable calls f, without any lock, now and whenever a full pipe has room again, until f
// reports that it is done or p has been closed.
func (p *Pipe) WhileWritable(f func() (done bool)) {
	conn, _ := p.file.SyscallConn() // the file is not nil
	p.host.Running.Go(func() { _ = conn.Write(func(uintptr) bool { return f() }) })
}

// Close closes our end.
func (p *Pipe) Close() { _ = p.file.Close() }
