package cm

import (
	"context"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/verbs"
)

// A Request is a client that waits for an answer: [Request.Accept] on RC and UC,
// [Request.Answer] on UD, or [Request.Reject]. None of those blocks, and any
// goroutine may call them.
type Request struct {
	c      *connection
	qpType verbs.QPType
}

// PeerParams returns what the client asks for, with its private data.
func (r *Request) PeerParams() Params { return paramsOf(&r.connection().id.Heard) }

// RemoteAddr returns the client's address.
func (r *Request) RemoteAddr() Addr { return Addr(r.connection().id.Peer) }

// Context returns a context that ends if the client gives up or is gone, and once
// the request is rejected or answered. After Accept it is that of the connection.
func (r *Request) Context() context.Context { return r.connection().ctx }

// Accept connects qp, which is in RESET or INIT and of the listener's type and
// device, to the client. To have receives posted by then, call qp.Init and post
// them first. params may be nil.
//
// When Accept returns, qp is in RTS. What is posted to it leaves once the client
// has confirmed; if it never does, the connection ends and qp is flushed.
//
// After an error qp is unchanged. If the client has given up, the error matches
// [ErrRejected]: carry on with the next. After any other, the request still
// needs an answer.
func (r *Request) Accept(qp *verbs.QP, params *Params) (*Conn, error) {
	if r.connection() == noRequest {
		return nil, failed(errNoRequest, "accept")
	}
	o, err := newOffer(qp, params, MaxAcceptData)
	if err == nil && r.qpType == verbs.UD {
		err = errs.Invalid.Errorf("a UD request has no connection: call Answer")
	}
	if err == nil {
		err = r.decide(o, func() error { return r.c.accept(o) })
	}
	if err != nil {
		return nil, failed(err, "accept %v", r.RemoteAddr())
	}
	return &Conn{r.c}, nil
}

// Reject refuses the request. The client's [RejectError] has [ReasonConsumer] and
// a copy of data, which may be nil. Reject fails if data is too long, which leaves
// the request unanswered, if it has been answered, and if the client has given up.
func (r *Request) Reject(data []byte) error {
	if r.connection() == noRequest {
		return failed(errNoRequest, "reject")
	}
	room := MaxRejectData
	if r.qpType == verbs.UD {
		room = MaxAnswerData
	}
	err := checkData(data, room)
	if err == nil {
		err = r.decide(nil, func() error {
			r.c.id.Reject(ReasonConsumer, data, errAnswered)
			return nil
		})
	}
	return failed(err, "reject %v", r.RemoteAddr())
}

var errAnswered = errs.Invalid.Errorf("the request has been answered already")

// decide calls answer if the request still awaits one, and o, if given, suits it.
func (r *Request) decide(o *offer, answer func() error) error {
	return r.c.do(func() error {
		switch {
		case o != nil && o.dev != r.c.dev:
			return errs.Invalid.Errorf("qp belongs to another device than the listener")
		case o != nil && o.cfg.Type != r.qpType:
			return errs.Invalid.Errorf("qp is %v, and the listener is for %v", o.cfg.Type, r.qpType)
		case r.c.connected:
			return errAnswered
		case r.c.cause != nil:
			return r.c.cause
		}
		return answer()
	})
}

func (c *connection) accept(o *offer) error {
	req, mtu := &c.id.Heard, verbs.MTU(c.id.Heard.MTUBytes())
	if mtu > o.cfg.MTU && req.AnyMTU == 0 {
		return errs.Limit.Errorf("the client insists on an MTU of %d, and the QP's is %d", mtu, o.cfg.MTU)
	}
	if err := c.claim(o); err != nil {
		return err
	}
	if err := c.connectQP(); err != nil {
		o.qp.Release()
		c.offer = nil
		return err
	}
	o.qp.Hold()
	rep := o.terms.Reply(o.describe())
	rep.TrafficClass = uint8(o.TrafficClass) // the client's is for the QP alone
	o.Data = nil
	c.id.Accept(rep, o.Timeout)
	return nil
}
