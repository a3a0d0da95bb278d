package udp

import (
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/goroce/goroce/internal/link"
)

// A Spy is a network that keeps the last link that it opened.
type Spy struct {
	Network
	last *link.Link
}

func (s *Spy) Attach(req link.Request) (l *link.Link, err error) {
	s.last, err = s.Network.Attach(req)
	return s.last, err
}

// Pause keeps the link from running during f, as if its process were stopped.
func (s *Spy) Pause(f func()) {
	s.last.Lock()
	defer s.last.Unlock()
	f()
}

// Flush sends what has been posted during a pause. It runs no timer.
func (s *Spy) Flush() { s.last.Flush() }

// A Veto returns the error with which the system refuses a send whose packets have
// the given size, or zero. Calls do not overlap.
type Veto func(size int, segmented bool) syscall.Errno

// Veto puts v between the link and the system.
func (s *Spy) Veto(v Veto) {
	s.last.Lock()
	defer s.last.Unlock()
	all, ok := s.last.Port().(bundle[*portable])
	if !ok {
		vetoNative(s.last, v)
		return
	}
	l := all[0]
	l.write = func(b []byte, to netip.AddrPort) (int, error) {
		switch errno := v(len(b), false); errno {
		case 0:
			return l.conn.WriteToUDPAddrPort(b, to)
		case syscall.EAGAIN: // which package net waits out
			return 0, &net.OpError{Op: "write", Err: os.ErrDeadlineExceeded}
		default:
			return 0, &net.OpError{Op: "write", Err: os.NewSyscallError("sendto", errno)}
		}
	}
}
