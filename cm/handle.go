package cm

import (
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
)

// A handle may be nil, as after an error that went unchecked, or a zero value. Its methods
// then fail with one of these errors or, if they cannot fail, return zero or a context that
// has ended.
var (
	errNoConn     = errs.Invalid.Errorf("the Conn is nil, or is not from Connect or Accept")
	errNoListener = errs.Invalid.Errorf("the Listener is nil, or is not from Listen")
	errNoRequest  = errs.Invalid.Errorf("the Request is nil, or is not from a Listener")

	noConn, noRequest = ended(errNoConn), ended(errNoRequest)
)

// ended returns a connection without a device, whose addresses and parameters are zero.
func ended(cause error) *connection {
	c := newConnection(nil)
	c.id = new(ibcm.ID)
	c.cancel(cause)
	return c
}

func (c *Conn) connection() *connection {
	if c == nil || c.c == nil {
		return noConn
	}
	return c.c
}

func (r *Request) connection() *connection {
	if r == nil || r.c == nil {
		return noRequest
	}
	return r.c
}

func (l *Listener) made() bool { return l != nil && l.dev != nil }
