//go:build linux && (amd64 || arm64)

package seccomp

import (
	"errors"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Listener receives the calls that a filter has trapped.
type Listener struct {
	fd      int
	stopper int32 // the thread whose call ends Next
}

// Close makes every trapped call fail with ENOSYS, now and later.
func (l *Listener) Close() error { return unix.Close(l.fd) }

// A Call is a system call whose thread waits for [Call.Return] or [Call.Continue]. Only a
// fatal signal interrupts it.
type Call struct {
	notification
	l *Listener
}

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	TID    int32
	_      uint32
	Number int32
	_      uint32
	_      uint64
	Args   [6]uint64
}

// ioctl needs unsafe because x/sys has no wrappers for these requests.
func ioctl[T any](l *Listener, request uintptr, arg *T) (int, error) {
	for {
		switch result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.fd), request, uintptr(unsafe.Pointer(arg))); errno {
		case 0:
			return int(result), nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// Next waits for a call. It returns io.EOF once the channel that [Filtered] was given is closed.
//
// A signal can fail a call until it has been received. So this waits in the receive itself, which
// then needs nothing of Go's scheduler.
func (l *Listener) Next() (*Call, error) {
	for {
		c := &Call{l: l}
		switch _, err := ioctl(l, unix.SECCOMP_IOCTL_NOTIF_RECV, &c.notification); {
		case errors.Is(err, unix.ENOENT): // it was interrupted
		case err == nil && c.TID == l.stopper:
			return nil, io.EOF
		default:
			return c, err
		}
	}
}

// From reports whether the call came through l.
func (c *Call) From(l *Listener) bool { return c.l == l }

// Waiting reports false once the call has been answered, or its thread killed.
func (c *Call) Waiting() bool {
	_, err := ioctl(c.l, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id)
	return err == nil
}

// Return makes the call return value or, if errno is not zero, fail with that.
func (c *Call) Return(value int, errno unix.Errno) { c.respond(value, errno, 0) }

// Continue has the kernel carry the call out.
func (c *Call) Continue() { c.respond(0, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE) }

func (c *Call) respond(value int, errno unix.Errno, flags uint32) {
	response := struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{c.id, int64(value), -int32(errno), flags}
	_, _ = ioctl(c.l, unix.SECCOMP_IOCTL_NOTIF_SEND, &response) // fails only if the thread has been killed
}

// AddFD gives the caller a copy of fd, and returns its number there. flags is O_CLOEXEC or 0.
func (c *Call) AddFD(fd int, flags uint32) (int, error) { return c.addFD(fd, 0, 0, flags) }

// ReplaceFD puts a copy of fd that closes on exec in the place of the caller's descriptor number.
func (c *Call) ReplaceFD(fd, number int) error {
	_, err := c.addFD(fd, number, unix.SECCOMP_ADDFD_FLAG_SETFD, unix.O_CLOEXEC)
	return err
}

func (c *Call) addFD(fd, number int, flags, newFlags uint32) (int, error) {
	request := struct {
		id                          uint64
		flags, fd, number, newFlags uint32
	}{c.id, flags, uint32(fd), uint32(number), newFlags}
	return ioctl(c.l, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request)
}
