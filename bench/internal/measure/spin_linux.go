package measure

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A spinner makes the cheapest calls that there are: raw ones, on a socket that
// forbids fragments and so needs no IP identification. Anything dearer would
// flatter what is compared with it.
type spinner struct {
	fd     int
	to     *unix.RawSockaddrInet4 // nil for TCP
	toSize uintptr
}

func (s *spinner) aim(to netip.AddrPort) error {
	port := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, to.Port()))
	s.to, s.toSize = &unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: to.Addr().As4()}, unix.SizeofSockaddrInet4
	return unix.SetsockoptInt(s.fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
}

func (s *spinner) send(b []byte) (int, error) {
	return outcomeOfCall(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)),
		0, uintptr(unsafe.Pointer(s.to)), s.toSize))
}

func (s *spinner) receive(b []byte) (int, error) {
	return outcomeOfCall(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0))
}

func outcomeOfCall(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
