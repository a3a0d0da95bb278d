package cm

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/verbs"
)

// QKey is the Q_Key of rdma_cm's datagram QPs. [Resolve], [Request.Answer] and
// [Join] take a UD QP in RESET or INIT to RTS, and give it this unless it has another.
const QKey verbs.QKey = 0x01234567

// Resolve asks the UD listener at to where its datagrams should go, and returns
// that and the private data of its answer. qp is the UD QP that will send them.
// Of params, which may be nil, only Data and Timeout count. Resolve blocks and
// fails as [Connect] does, except that a slow listener cannot ask for more time.
func Resolve(ctx context.Context, qp *verbs.QP, to Addr, params *Params) (verbs.Dest, []byte, error) {
	o, err := newOffer(qp, params, MaxResolveData)
	var c *connection
	if err == nil {
		c, err = call(ctx, o, to, (*connection).sendSIDRReq)
	}
	if err != nil {
		return verbs.Dest{}, nil, failed(err, "resolve %v", to)
	}
	return verbs.Dest{Addr: c.id.Peer.Device, QPN: verbs.QPN(c.id.Heard.QPN), QKey: verbs.QKey(c.id.Heard.QKey)}, c.id.Heard.Data, nil
}

// ready takes a UD QP to RTS if it has not left INIT.
func (o *offer) ready() error {
	switch state := o.qp.QP().State(); {
	case o.cfg.Type != verbs.UD:
		return errs.Invalid.Errorf("qp is %v, not UD", o.cfg.Type)
	case state == verbs.StateError:
		return errs.State.Errorf("qp is in %v: move it to RESET first", state)
	case state > verbs.StateInit:
		return nil
	}
	o.qkey = cmp.Or(o.qkey, QKey)
	return o.qp.Connect(verbs.QPAttr{State: verbs.StateRTS, QKey: o.qkey, SendPSN: o.qp.QP().FirstPSN()}, 0)
}

func (c *connection) sendSIDRReq(o *offer) error {
	err := o.ready()
	if err == nil {
		c.id.Resolve(o.Data, o.Timeout)
	}
	return err
}

// Answer tells a client of [Resolve] to send its datagrams to qp, a UD QP of the
// listener's device that may serve any number of them. data may be nil. After an
// error the request still needs an answer.
func (r *Request) Answer(qp *verbs.QP, data []byte) error {
	if r.connection() == noRequest {
		return failed(errNoRequest, "answer")
	}
	o, err := newOffer(qp, &Params{Data: data}, MaxAnswerData)
	if err == nil && r.qpType != verbs.UD {
		err = errs.Invalid.Errorf("the request is for a connection: call Accept")
	}
	if err == nil {
		err = r.decide(o, func() error {
			err := o.ready()
			if err == nil {
				r.c.id.Answer(qp.QPN(), o.qkey, data)
			}
			return err
		})
	}
	return failed(err, "answer %v", r.RemoteAddr())
}

// Join attaches qp, a UD QP, to a multicast group, and returns the destination of
// datagrams for the group. UDP port 0 means 4791. To leave, call qp.Detach. On
// RoCE no message is exchanged, so Join does not block.
func Join(qp *verbs.QP, group netip.AddrPort) (verbs.Dest, error) {
	o, err := newOffer(qp, nil, 0)
	if err == nil {
		err = qp.Attach(group)
	}
	if err == nil {
		err = o.dev.ConnectionManager().Do(o.ready)
		if err != nil {
			_ = qp.Detach(group) // fails only if the device has closed
		}
	}
	if err != nil {
		return verbs.Dest{}, failed(err, "join %v", group)
	}
	return verbs.Dest{Addr: link.Canonical(group), QPN: verbs.MulticastQPN, QKey: o.qkey}, nil
}
