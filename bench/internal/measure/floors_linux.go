package measure

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	headerSize = 28 // BTH and RETH
	crcSize    = 4
	overhead   = headerSize + crcSize
	stride     = OffloadedPacket + overhead
	flowBytes  = 1 << 20 // of the source, and of the destination
	maxUDP     = 65507
	batch      = maxUDP / stride // packets in one send
	flowWindow = 4 * batch       // fits the largest receive buffer of a default kernel
)

// A flow is a UDP stream on loopback, from one goroutine to another. It is sent with
// segmentation offload straight from a region, received with receive offload and copied
// into another, with a CRC on both sides. The window is kept in shared memory, so there
// are no acknowledgements.
type flow struct {
	*env
	tx, rx  *spinningPipe
	_       [128]byte // keeps what the receiver writes on a cache line of its own
	arrived atomic.Int64
	_       [128]byte
	total   atomic.Int64 // 0 until the sender has finished
}

func offloadedStream(e *env) Result {
	e.src, e.dst = make([]byte, flowBytes), make([]byte, flowBytes)
	f := &flow{env: e}
	f.try(f.open)
	return e.measure(work{run: f.run, verify: func(ops uint64) error {
		return e.want.Check(e.dst[:min(ops*OffloadedPacket, flowBytes)]) // a short round does not fill it
	}})
}

func (f *flow) open() error {
	var tx, rx blockingPipe
	if err := cmp.Or(tx.openUDP(f.env), rx.openUDP(f.env)); err != nil {
		return err
	}
	tx.to = rx.local
	f.tx, f.rx = tx.spinning(f.env), rx.spinning(f.env)
	if f.err != nil {
		return f.err
	}
	err := cmp.Or(
		unix.SetsockoptInt(f.tx.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, stride),
		unix.SetsockoptInt(f.rx.fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1),
		unix.SetsockoptInt(f.rx.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, int(DefaultRcvBuf)),
	)
	if errors.Is(err, unix.ENOPROTOOPT) {
		return fmt.Errorf("the kernel has no UDP offloads: %w", errors.ErrUnsupported)
	}
	return os.NewSyscallError("setsockopt", err)
}

func (f *flow) run(m *meter) error {
	f.arrived.Store(0)
	f.total.Store(0)
	f.spawn(func() error { return f.send(m) })
	f.spawn(f.receive)
	return f.join()
}

func slot(region []byte, packet int64) []byte {
	return region[packet*OffloadedPacket%flowBytes:][:OffloadedPacket]
}

func iovec(b []byte) unix.Iovec {
	v := unix.Iovec{Base: &b[0]}
	v.SetLen(len(b))
	return v
}

func (f *flow) send(m *meter) error {
	// A CRC and the next header share an iovec. The odd ones are the payloads.
	frames := make([]byte, (batch+1)*overhead)
	iov := []unix.Iovec{iovec(frames[:headerSize])}
	for i := range batch {
		iov = append(iov, unix.Iovec{}, iovec(frames[i*overhead+headerSize:][:overhead]))
	}
	iov[len(iov)-1].SetLen(crcSize)
	// Package unix has no sendmsg of several buffers that does not allocate.
	msg := &unix.Msghdr{Name: (*byte)(unsafe.Pointer(f.tx.to)), Namelen: unix.SizeofSockaddrInet4, Iov: &iov[0]}
	msg.SetIovlen(len(iov))

	var next int64
	for more := true; more; more = m.count(batch) {
		if err := f.spin(func() (bool, error) { return next+batch-f.arrived.Load() <= flowWindow, nil }); err != nil {
			return err
		}
		for i := range batch {
			frame, payload := frames[i*overhead:][:overhead], slot(f.src, next)
			binary.BigEndian.PutUint32(frame, uint32(next))
			crc := crc32.Update(crc32.ChecksumIEEE(frame[:headerSize]), crc32.IEEETable, payload)
			binary.LittleEndian.PutUint32(frame[headerSize:], crc)
			iov[2*i+1] = iovec(payload)
			next++
		}
		errno := unix.EAGAIN
		for tryAgain(errno) {
			_, _, errno = unix.RawSyscall(unix.SYS_SENDMSG, uintptr(f.tx.fd), uintptr(unsafe.Pointer(msg)), 0)
		}
		if errno != 0 {
			return os.NewSyscallError("sendmsg", errno)
		}
	}
	f.total.Store(next)
	return nil
}

func (f *flow) receive() error {
	buf := make([]byte, maxUDP)
	for next := int64(0); next == 0 || next != f.total.Load(); {
		n, err := f.rx.read(buf)
		if n == 0 {
			if err := cmp.Or(err, f.yield()); err != nil {
				return err
			}
			continue
		}
		for b := buf[:n]; len(b) >= stride; b = b[stride:] {
			body := b[:stride-crcSize]
			if binary.BigEndian.Uint32(body) != uint32(next) || crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(b[len(body):]) {
				return fmt.Errorf("packet %d was lost or damaged", next)
			}
			copy(slot(f.dst, next), body[headerSize:])
			next++
		}
		f.arrived.Store(next)
	}
	return nil
}

// processWrite is the floor process_vm_writev: the kernel copies each message into a
// passive server. That is the client's child, as Yama's default policy requires.
func processWrite(e *env) Result {
	buf := make([]byte, e.Spec.Size)
	if e.isServer {
		e.dst = buf // and so on the heap, where it does not move
	} else {
		e.src = buf
	}
	// The other process names the buffer by its address.
	peer := e.swap(Address{PID: os.Getpid(), Dst: remoteMemory{Addr: uint64(uintptr(unsafe.Pointer(&buf[0])))}})
	local, remote := []unix.Iovec{iovec(buf)}, []unix.RemoteIovec{{Base: uintptr(peer.Dst.Addr), Len: len(buf)}}
	return e.measure(work{run: inBatches(1, func() error {
		switch n, err := unix.ProcessVMWritev(peer.PID, local, remote, 0); {
		case errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS):
			return fmt.Errorf("this host does not allow process_vm_writev: %w", errors.ErrUnsupported)
		case err != nil:
			return os.NewSyscallError("process_vm_writev", err)
		case n != len(buf):
			return fmt.Errorf("process_vm_writev copied %d of %d bytes", n, len(buf))
		}
		return nil
	})})
}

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
