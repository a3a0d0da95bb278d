package rsocket

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

const network = "rsocket"

// A failure is the error that a TCP socket would give, and the story behind it.
type failure struct{ kind, cause error }

func (f *failure) Error() string   { return f.kind.Error() + ": " + f.cause.Error() }
func (f *failure) Unwrap() []error { return []error{f.kind, f.cause} }

// Timeout serves net.OpError, which does not unwrap to find it.
func (f *failure) Timeout() bool { return errors.Is(f.kind, syscall.ETIMEDOUT) }

var (
	errWriteClosed = &failure{syscall.EPIPE, errors.New("CloseWrite has been called")}
	errPeerClosed  = &failure{syscall.EPIPE, errors.New("the peer has closed the connection")}

	errListenerClosed = errors.New("the listener is closed")
)

func invalid(format string, args ...any) error {
	return &failure{verbs.ErrInvalid, fmt.Errorf(format, args...)}
}

// unmade returns the error of a call on a value that its constructor did not make.
func unmade(op, why string) error { return &net.OpError{Op: op, Net: network, Err: invalid("%s", why)} }

// violation returns the error for a peer that has broken the protocol.
func violation(format string, args ...any) error {
	return &failure{syscall.ECONNRESET, fmt.Errorf("the peer broke the rsockets protocol: "+format, args...)}
}

// callError translates the error of a call to package verbs or cm.
func callError(err error) error {
	switch {
	case errors.Is(err, verbs.ErrClosed):
		return &failure{net.ErrClosed, err}
	case errors.Is(err, cm.ErrTimeout), errors.Is(err, cm.ErrUnreachable):
		return &failure{syscall.ETIMEDOUT, err}
	}
	return err
}

// completionError translates the error of a failed completion.
func completionError(err error) error {
	switch {
	case errors.Is(err, verbs.StatusRetryExceeded), errors.Is(err, cm.ErrTimeout):
		return &failure{syscall.ETIMEDOUT, err}
	case errors.Is(err, verbs.ErrClosed): // a device flushes its connections as it closes
		return &failure{net.ErrClosed, err}
	}
	return &failure{syscall.ECONNRESET, err}
}
