package udp

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A bed is where the device's goroutine sleeps until a packet or an alarm.
//
// A socket that Go's poller watches costs every sender a wake-up, even while
// another goroutine is polling it. So Go's poller watches a private epoll
// descriptor, and the socket is in that only while nobody polls.
type bed struct {
	epoll, socket int
	file          *os.File
	conn          syscall.RawConn
	readable      func(uintptr) bool
	watching      bool // guarded by the device's gate
}

func newBed(socket int) (*bed, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll descriptor: %w", err)
	}
	err = unix.SetNonblock(epoll, true) // or NewFile would not poll it
	b := &bed{epoll: epoll, socket: socket, file: os.NewFile(uintptr(epoll), "epoll")}
	if err == nil {
		b.conn, err = b.file.SyscallConn()
	}
	if err == nil {
		err = b.file.SetReadDeadline(time.Time{})
	}
	if err == nil {
		err = b.watch(true)
	}
	if err != nil {
		_ = b.file.Close()
		return nil, fmt.Errorf("watch the socket: %w", err)
	}
	events := make([]unix.EpollEvent, 1)
	b.readable = func(fd uintptr) bool {
		n, err := unix.EpollWait(int(fd), events, 0)
		return n > 0 || err != nil
	}
	return b, nil
}

// watch sets whether a packet ends a sleep.
func (b *bed) watch(on bool) error {
	if on == b.watching {
		return nil
	}
	op := unix.EPOLL_CTL_DEL
	if on {
		op = unix.EPOLL_CTL_ADD
	}
	err := unix.EpollCtl(b.epoll, op, b.socket, &unix.EpollEvent{Events: unix.EPOLLIN})
	if err == nil {
		b.watching = on
	}
	return err
}

// setAlarm sets when a sleep ends at the latest; the zero time is never.
func (b *bed) setAlarm(t time.Time) {
	_ = b.file.SetReadDeadline(t) // fails only once closed
}

// sleep does not say what ended it: the caller looks at everything anyway.
func (b *bed) sleep() { _ = b.conn.Read(b.readable) }
