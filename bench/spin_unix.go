//go:build unix

package main

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const spinLabel = "busy-polled"

// A spinningPipe is a non-blocking socket that Go's poller does not watch,
// since being watched would cost each sender a wake-up.
type spinningPipe struct{ spinner }

// newSpinningPipe takes over conn's socket. It closes conn even if it fails.
func newSpinningPipe(conn net.Conn, to netip.AddrPort) (pipe, error) {
	defer func() { _ = conn.Close() }() // the socket lives on in the duplicate
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	p := new(spinningPipe)
	var dupErr error
	if err := raw.Control(func(fd uintptr) { p.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return nil, err
	}
	if dupErr != nil {
		return nil, os.NewSyscallError("fcntl", dupErr)
	}
	if _, ok := conn.(*net.UDPConn); ok {
		if err := p.aim(to); err != nil {
			return nil, errors.Join(err, p.close())
		}
	}
	return p, nil
}

func (p *spinningPipe) write(b []byte) error {
	for len(b) > 0 {
		n, err := p.send(b)
		switch {
		case err == nil:
			b = b[n:]
		case !tryAgain(err):
			return os.NewSyscallError("send", err)
		}
	}
	return nil
}

func (p *spinningPipe) read(b []byte) (int, error) {
	n, err := p.receive(b)
	switch {
	case err == nil && n == 0:
		return 0, io.ErrUnexpectedEOF
	case err == nil:
		return n, nil
	case tryAgain(err):
		return 0, nil
	}
	return 0, os.NewSyscallError("read", err)
}

func (p *spinningPipe) close() error { return os.NewSyscallError("close", unix.Close(p.fd)) }

func tryAgain(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }
