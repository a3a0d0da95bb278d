package measure

import (
	"encoding/binary"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// spinLabel says what the mode spinning does on this system.
const spinLabel = "busy-polled"

// A spinningPipe is a non-blocking socket that Go's poller does not watch, since being
// watched would cost each sender a wake-up. It makes the cheapest calls that there are:
// raw ones, which take addresses, on a socket that forbids fragments and so needs no IP
// identification. Anything dearer would flatter what is compared with it.
type spinningPipe struct {
	fd     int
	to     *unix.RawSockaddrInet4 // nil for TCP
	toSize uintptr
}

// spinning returns a pipe that has the socket of b until e is closed, and closes b.
func (b *blockingPipe) spinning(e *env) *spinningPipe {
	defer b.conn.Close() // the socket lives on in the duplicate
	p := new(spinningPipe)
	raw, err := b.conn.(syscall.Conn).SyscallConn()
	if err == nil {
		e.record(raw.Control(func(fd uintptr) { p.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }))
	}
	e.record(os.NewSyscallError("fcntl", err))
	if e.err == nil {
		e.onClose(func() error { return os.NewSyscallError("close", unix.Close(p.fd)) })
	}
	if e.err == nil && b.to.IsValid() {
		port := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, b.to.Port()))
		p.to, p.toSize = &unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: b.to.Addr().As4()}, unix.SizeofSockaddrInet4
		e.err = unix.SetsockoptInt(p.fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
	}
	return p
}

func (p *spinningPipe) write(b []byte) error {
	for len(b) > 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(p.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)),
			0, uintptr(unsafe.Pointer(p.to)), p.toSize)
		if errno == 0 {
			b = b[n:]
		} else if !tryAgain(errno) {
			return os.NewSyscallError("send", errno)
		}
	}
	return nil
}

func (p *spinningPipe) read(b []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(p.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	switch {
	case tryAgain(errno):
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case n == 0:
		return 0, io.ErrUnexpectedEOF
	}
	return int(n), nil
}

func tryAgain(errno unix.Errno) bool { return errno == unix.EAGAIN || errno == unix.EINTR }
