package udp

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/transport/internal/epoll"
)

// A sleeper waits for any of a device's sockets. They are in its set only while nobody polls them.
type sleeper struct {
	set      *epoll.Set
	sockets  []int
	alarmSet atomic.Bool // for tests
	watching bool        // guarded by the device's gate
}

// Watch sets whether a packet ends a sleep.
func (s *sleeper) Watch(on bool) error {
	if on == s.watching {
		return nil
	}
	op := unix.EPOLL_CTL_DEL
	if on {
		op = unix.EPOLL_CTL_ADD
	}
	var failure error
	for _, fd := range s.sockets {
		// These two errors are for a socket that an earlier try has reached.
		if err := s.set.Control(op, fd, unix.EPOLLIN); err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENOENT) {
			failure = err
		}
	}
	if failure == nil {
		s.watching = on
	}
	return failure
}

func (s *sleeper) Sleep() { s.set.Sleep() }

func (s *sleeper) SetAlarm(t time.Time) {
	s.alarmSet.Store(!t.IsZero())
	s.set.SetAlarm(t)
}

// awaitRoom has a sleep end, once, when a spare socket can send again.
func (s *sleeper) awaitRoom(fd int) {
	const events = unix.EPOLLOUT | unix.EPOLLONESHOT
	if s.set.Control(unix.EPOLL_CTL_MOD, fd, events) != nil {
		_ = s.set.Control(unix.EPOLL_CTL_ADD, fd, events) // failing that, the backlog has its timer
	}
}

// Wait does not tell Go's scheduler, which would hand the goroutine's processor on. It needs unsafe
// because x/sys has no such form of ppoll. A descriptor that has been closed only ends it early or late.
func (s *sleeper) Wait(longest time.Duration) {
	var fds [64]unix.PollFd // as many as a device has addresses
	for i, fd := range s.sockets {
		fds[i] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	timeout := unix.NsecToTimespec(int64(longest))
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), uintptr(len(s.sockets)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}
