package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/goroce/goroce/internal/stats"
)

// A cause is one kind of reason for which the system will not send a datagram.
type cause struct {
	counter stats.Counter
	meaning string
	errnos  []syscall.Errno // the bare numbers are those of Windows
}

var (
	bufferFull = &cause{stats.SendErrorsBuffer, "the socket's send buffer or the interface's queue is full",
		[]syscall.Errno{syscall.EAGAIN, syscall.ENOBUFS, syscall.ENOMEM, 10035, 10055}}
	noRoute = &cause{stats.SendErrorsRoute, "this host has no route from the device's address to there",
		[]syscall.Errno{syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EHOSTDOWN, syscall.EADDRNOTAVAIL, 10049, 10050, 10051, 10064, 10065}}
	tooLarge = &cause{stats.SendErrorsSize, "the path takes no packet of that size, so give the QP a smaller MTU",
		[]syscall.Errno{syscall.EMSGSIZE, 10040}}
	forbidden = &cause{stats.SendErrorsDenied, "a firewall or a route forbids it, or the address is a broadcast address",
		[]syscall.Errno{syscall.EPERM, syscall.EACCES, 10013}}
)

// causeOf returns nil for an errno that is of no known kind.
func causeOf(errno syscall.Errno) *cause {
	for _, c := range [...]*cause{bufferFull, noRoute, tooLarge, forbidden} {
		if slices.Contains(c.errnos, errno) {
			return c
		}
	}
	return nil
}

// A refusal is a packet that the system would not send. Most are never printed.
type refusal struct {
	errno syscall.Errno
	size  int
	cause *cause
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%v (a packet of %d bytes): %s", r.errno, r.size, r.cause.meaning)
}

func (r *refusal) Unwrap() error { return r.errno }

// refused counts a send that has failed, and tells the engine. To RC and to the
// connection manager that is a loss: they send again, and name the cause if they
// give up.
func (d *device) refused(to netip.AddrPort, size int, err error) {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		if c := causeOf(errno); c != nil {
			d.counters.Inc(c.counter)
			err = &refusal{errno, size, c}
		}
	}
	d.engine.SendFailed(to, err)
}
