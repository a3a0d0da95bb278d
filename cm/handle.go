package cm

import (
	"context"

	"github.com/goroce/goroce/internal/errs"
)

// A handle is unmade if it is nil, as after an error that went unchecked, or is a
// zero value. Each exported method asks first. It then fails with one of these
// errors or, if it cannot fail, returns zero or a context that has ended.
var (
	errNoConn     = errs.Invalid.Errorf("the Conn is nil, or is not from Connect or Accept")
	errNoListener = errs.Invalid.Errorf("the Listener is nil, or is not from Listen")
	errNoRequest  = errs.Invalid.Errorf("the Request is nil, or is not from a Listener")
)

func (c *Conn) made() bool     { return c != nil && c.id != nil }
func (l *Listener) made() bool { return l != nil && l.a != nil }
func (r *Request) made() bool  { return r != nil && r.id != nil }

func ended(cause error) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return ctx
}
