//go:build linux && (amd64 || arm64)

package seccomp

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrSupervised is the error of a process that has a filter with a listener already.
var ErrSupervised = errors.New("an ancestor of this process has a seccomp listener, and Linux allows only one. " +
	"WSL2 has one with mirrored networking: set networkingMode=NAT in .wslconfig, and run wsl --shutdown")

// Filtered calls f on a thread of its own that has the filter, so that the processes which f
// starts have it too. f must have the listener served before it does anything else. An error of
// the filter's says what the user can do. The thread stays until done is closed, since to a
// process with PR_SET_PDEATHSIG its end is that of the parent.
func Filtered(scope Scope, done <-chan struct{}, f func(*Listener) error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()              // and so the thread ends with the goroutine
		if unix.Gettid() == unix.Getpid() { // but for the first, which Go never ends
			defer runtime.UnlockOSThread()
			result <- Filtered(scope, done, f)
			return
		}
		l, err := install(scope)
		if err == nil {
			err = f(l)
		}
		result <- err
		if l != nil {
			<-done
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, 0, VerbsIoctl, 0) // which ends Next, and fails when l is closed
		}
	}()
	return <-result
}

func install(scope Scope) (*Listener, error) {
	instructions, err := filter(scope)
	if err != nil {
		return nil, err
	}
	// The two kinds of instruction have one layout, and x/sys has no wrapper for seccomp.
	program := unix.SockFprog{Len: uint16(len(instructions)), Filter: (*unix.SockFilter)(unsafe.Pointer(&instructions[0]))}
	try := func() (uintptr, unix.Errno) {
		const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	fd, errno := try()
	if errno == unix.EACCES { // only root may have a filter and keep set-user-ID programs
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return nil, err
		}
		fd, errno = try()
	}
	switch errno {
	case 0:
		// This runs the receiver on the caller's processor, and so sooner. Linux has it from 6.6.
		_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
		return &Listener{fd: int(fd), stopper: int32(unix.Gettid())}, nil
	case unix.EBUSY:
		return nil, ErrSupervised
	case unix.EINVAL, unix.ENOSYS:
		return nil, fmt.Errorf("this kernel cannot pass system calls to a supervisor (%w): use Linux 5.19 or later, and not an emulator or gVisor", errno)
	}
	return nil, fmt.Errorf("the seccomp system call is forbidden here (%w): allow it in the container's profile", errno)
}
