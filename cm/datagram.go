package cm

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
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
	var c *id
	if err == nil {
		c, err = call(ctx, o, to, (*id).sendSIDRReq)
	}
	if err != nil {
		return verbs.Dest{}, nil, failed(err, "resolve %v", to)
	}
	return verbs.Dest{Addr: c.peer.Device, QPN: verbs.QPN(c.heard.QPN), QKey: verbs.QKey(c.heard.QKey)}, c.heard.Data, nil
}

// ready takes a UD QP to RTS if it has not left INIT.
func (o *offer) ready() error {
	switch state := o.qp.State(); {
	case o.cfg.Type != verbs.UD:
		return errs.Invalid.Errorf("qp is %v, not UD", o.cfg.Type)
	case state == abi.Error:
		return errs.State.Errorf("qp is in %v: move it to RESET first", state)
	case state > abi.Init:
		return nil
	}
	o.qkey = cmp.Or(o.qkey, QKey)
	return o.qp.Walk(abi.Attr{State: abi.RTS, QKey: uint32(o.qkey), SendPSN: o.qp.FirstPSN()})
}

func (c *id) sendSIDRReq() error {
	if err := c.offer.ready(); err != nil {
		return err
	}
	c.trace("icm_send_sidr_req")
	c.state = sidrReqSent
	c.ask(c.request(mad.SIDRReq, mad.SpaceUDP))
	return nil
}

// sidrRefusals is the reason that each status of a SIDR_REP stands for.
var sidrRefusals = []Reason{1: ReasonNoListener, 2: ReasonConsumer, 3: ReasonNoResources, 4: ReasonUnsupported, 5: ReasonUnsupported}

func sidrStatus(reason Reason) uint16 { return uint16(max(1, slices.Index(sidrRefusals, reason))) }

func (c *id) onSIDRRep(m *mad.Message) bool {
	if c.state != sidrReqSent {
		return false
	}
	if m.Reason == 0 && !abi.OrdinaryQPN(m.QPN) {
		c.a.counters.Inc(stats.DropMADMalformed)
		return true
	}
	c.answered()
	c.heard = *m
	c.heard.Data = slices.Clone(m.Data)
	if m.Reason != 0 {
		c.end(&RejectError{Reason: sidrRefusals[min(int(m.Reason), len(sidrRefusals)-1)], Data: c.heard.Data})
		return true
	}
	c.confirmed = true
	close(c.settled)
	c.end(errAnswered)
	return true
}

// Answer tells a client of [Resolve] to send its datagrams to qp, a UD QP of the
// listener's device that may serve any number of them. data may be nil. After an
// error the request still needs an answer.
func (r *Request) Answer(qp *verbs.QP, data []byte) error {
	if !r.made() {
		return failed(errNoRequest, "answer")
	}
	o, err := newOffer(qp, &Params{Data: data}, MaxAnswerData)
	if err == nil && r.qpType != verbs.UD {
		err = errs.Invalid.Errorf("the request is for a connection: call Accept")
	}
	if err == nil {
		err = r.decide(o, func(c *id) error {
			if err := o.ready(); err != nil {
				return err
			}
			m := c.message(mad.SIDRRep)
			m.ServiceID, m.QPN, m.QKey, m.Data = c.heard.ServiceID, o.qp.Num(), uint32(o.qkey), slices.Clone(data)
			c.trace("icm_send_sidr_rep")
			c.conclude(*m, errAnswered)
			return nil
		})
	}
	return failed(err, "answer %v", r.id.peer)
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
		if err = do(o.port, func(link.Instant, *agent) error { return o.ready() }); err != nil {
			_ = qp.Detach(group) // fails only if the device has closed
		}
	}
	if err != nil {
		return verbs.Dest{}, failed(err, "join %v", group)
	}
	return verbs.Dest{Addr: link.Canonical(group), QPN: verbs.MulticastQPN, QKey: o.qkey}, nil
}
