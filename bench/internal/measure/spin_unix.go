//go:build unix

package measure

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// spinLabel says what the mode spinning does on this system.
const spinLabel = "busy-polled"

// A spinningPipe is a non-blocking socket that Go's poller does not watch,
// since being watched would cost each sender a wake-up.
type spinningPipe struct{ spinner }

// spin gives s a pipe that takes over conn.
func (s *socket) spin(e *env, conn net.Conn, to netip.AddrPort) error {
	p := new(spinningPipe)
	s.pipe = p
	if err := p.takeOver(e, conn); err != nil || e.Spec.Net != UDP {
		return err
	}
	return p.aim(to)
}

// takeOver gives p the socket of conn until e is closed, and closes conn.
func (p *spinningPipe) takeOver(e *env, conn net.Conn) error {
	defer conn.Close() // the socket lives on in the duplicate
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { p.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = cmp.Or(err, os.NewSyscallError("fcntl", dupErr)); err != nil {
		return err
	}
	e.onClose(func() error { return os.NewSyscallError("close", unix.Close(p.fd)) })
	return nil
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

func tryAgain(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }
