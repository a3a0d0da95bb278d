//go:build unix && !linux

package measure

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// A spinner makes the system calls of a spinningPipe.
type spinner struct {
	fd int
	to unix.Sockaddr // nil for TCP
}

func (s *spinner) aim(to netip.AddrPort) error {
	s.to = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	return nil
}

func (s *spinner) send(b []byte) (int, error) {
	if s.to == nil {
		return unix.Write(s.fd, b)
	}
	return len(b), unix.Sendto(s.fd, b, 0, s.to)
}

func (s *spinner) receive(b []byte) (int, error) { return unix.Read(s.fd, b) }
