package epoll

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Set is an epoll descriptor, which Go's poller watches. One goroutine at a time may sleep on it.
type Set struct {
	fd   int
	file *os.File
	conn syscall.RawConn

	// Both are for Sleep, which would allocate them each time.
	first [1]unix.EpollEvent
	ready func(uintptr) bool
}

// New returns an empty set.
func New() (*Set, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll descriptor: %w", err)
	}
	blocking := unix.SetNonblock(fd, true) // or NewFile would not poll it
	s := &Set{fd: fd, file: os.NewFile(uintptr(fd), "epoll")}
	s.conn, err = s.file.SyscallConn()
	// The deadline fails if Go's poller has refused the descriptor.
	err = errors.Join(blocking, err, s.file.SetReadDeadline(time.Time{}))
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("watch an epoll descriptor: %w", err)
	}
	s.ready = func(uintptr) bool {
		n, err := unix.EpollWait(fd, s.first[:], 0)
		return n > 0 || err != nil
	}
	return s, nil
}

// Control adds, changes or removes fd, as epoll_ctl does. Its events will carry fd.
func (s *Set) Control(op, fd int, events uint32) error {
	return unix.EpollCtl(s.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

// Poll returns the events that are ready, as many as fit in buf. It does not block.
func (s *Set) Poll(buf []unix.EpollEvent) []unix.EpollEvent {
	n, _ := unix.EpollWait(s.fd, buf, 0) // any that it misses end the next sleep at once
	return buf[:max(n, 0)]
}

// Sleep blocks until an event, the alarm or Close.
func (s *Set) Sleep() {
	s.first[0].Events = 0
	_ = s.conn.Read(s.ready) // the caller looks at everything anyway
}

// WokenBy reports whether the last sleep was ended by one of these events.
func (s *Set) WokenBy(events uint32) bool { return s.first[0].Events&events != 0 }

// SetAlarm sets when a sleep ends at the latest; the zero time is never.
func (s *Set) SetAlarm(t time.Time) { _ = s.file.SetReadDeadline(t) } // fails only once closed

// Close ends a sleep, and all later ones. It leaves the descriptors in the set open.
func (s *Set) Close() error { return s.file.Close() }
