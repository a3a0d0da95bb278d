package cm

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/verbs"
)

// The most bytes of private data that each call can send.
const (
	MaxConnectData = 56
	MaxAcceptData  = 196
	MaxRejectData  = 148
	MaxResolveData = 180
	MaxAnswerData  = 136 // for the rejection of a Resolve too
)

// Params is what one side asks of a connection. The zero value works.
//
// In the Params of a peer, the two depths are swapped to this side's view, as
// rdma_cm gives them: ResponderResources is what the peer wants to have outstanding.
// So accepting with them grants what the client asks for. Timeout and KeepAlive,
// which are not sent, are zero.
type Params struct {
	// Data is private data for the peer's program, and is copied during the call.
	// Its length is not sent: the peer gets as many bytes as there is room for,
	// padded with zeros.
	Data []byte

	// InitiatorDepth is the most READs and atomics that this side wants to have
	// outstanding, and ResponderResources the most that it takes. Zero means the
	// QP's ReadDepth and -1 none. Each way, the smaller offer wins, and becomes the
	// QP's MaxReadAtomic or MaxDestReadAtomic.
	InitiatorDepth, ResponderResources int
	// RNRLimit, up to 6, is how often the peer resends a message for which this
	// side has no receive. Zero means without limit and -1 never.
	RNRLimit int

	// Timeout is how long the peer may be silent: while connecting and
	// disconnecting, with a request outstanding, or when probed. Zero means 30 s.
	Timeout time.Duration
	// KeepAlive is how a side that only waits learns that the other is gone. With
	// zero the peer's device is probed, once for all the connections to it: a process
	// on this host that exits is noticed within 2 s, and a peer that falls silent after
	// 15 s and the Timeout. A positive value has this connection probed too, once it
	// has been silent for a whole such period; on UC only the side that accepts can ask
	// for that. A negative value turns probing off. It and Timeout are at most 19 hours.
	KeepAlive time.Duration

	// Source and SourcePort are a client's own address and port. By default the port is a free
	// one, and the address is the QP's Source, or else that of the device's which begins most
	// like the peer's. If another connection to that peer has the port, the error matches
	// verbs.ErrAddrInUse. Accept ignores both.
	Source     netip.Addr
	SourcePort uint16

	// TrafficClass and HopLimit go into the IP header of what this side's QP sends. A client's are
	// sent with its request, and serve the other side too where that leaves its own zero. Otherwise
	// a limit of zero means 64. On UD they belong to the address handle instead.
	TrafficClass verbs.TrafficClass
	HopLimit     uint8
}

// An offer is one side of a connection that has yet to be made: a QP, and its
// Params with the defaults filled in.
type offer struct {
	Params
	dev   *verbs.Device
	qp    qp.Locked
	cfg   verbs.QPConfig
	qkey  verbs.QKey
	terms ibcm.Terms // once a connection has claimed the QP
}

// newOffer checks what a caller gave for a message with room for so much data.
func newOffer(q *verbs.QP, params *Params, room int) (*offer, error) {
	if q.Protocol() == nil {
		return nil, errs.Invalid.Errorf("qp is nil, or is not from CreateQP")
	}
	o := &offer{Params: *cmp.Or(params, &Params{}), dev: q.Device(), qp: q.Protocol().Locked(), cfg: q.Config(), qkey: q.Endpoint().QKey}
	most := q.Device().Limits().MaxReadDepth
	err := cmp.Or(
		checkData(o.Data, room),
		qp.CheckTimeout(o.Timeout),
		fillIn("InitiatorDepth", &o.InitiatorDepth, o.cfg.ReadDepth, most),
		fillIn("ResponderResources", &o.ResponderResources, o.cfg.ReadDepth, most),
		fillIn("RNRLimit", &o.RNRLimit, qp.MostRetries, qp.MostRetries-1),
	)
	if err == nil && o.KeepAlive > qp.LongestTimeout {
		err = errs.Invalid.Errorf("KeepAlive is %v, more than %v", o.KeepAlive, qp.LongestTimeout)
	}
	if o.cfg.Type != verbs.RC {
		o.InitiatorDepth, o.ResponderResources = 0, 0
	}
	o.Timeout = cmp.Or(o.Timeout, qp.DefaultTimeout)
	return o, err
}

func checkData(data []byte, room int) error {
	if len(data) > room {
		return errs.Limit.Errorf("the private data has %d bytes, and there is room for %d", len(data), room)
	}
	return nil
}

// fillIn makes a count of an option for which zero is the default and -1 none.
func fillIn(name string, v *int, usual, most int) error {
	if *v < -1 || *v > most {
		return errs.Invalid.Errorf("%s is %d, not in -1..%d", name, *v, most)
	}
	*v = max(0, cmp.Or(*v, usual))
	return nil
}

// describe returns what the REQ or REP is to say, with the depths as the terms have them by then.
func (o *offer) describe() ibcm.Offer {
	return ibcm.Offer{
		QPN: o.qp.QP().Num(), SRQ: o.cfg.SRQ != nil, Data: o.Data,
		InitiatorDepth: o.terms.InitiatorDepth, ResponderResources: o.terms.ResponderResources,
		RetryCount: qp.MostRetries, RNRRetry: uint8(o.RNRLimit),
	}
}

// paramsOf returns what the sender of m asks for, as its recipient sees that.
func paramsOf(m *mad.Message) Params {
	var t ibcm.Terms
	t.RecordPeer(m)
	p := Params{Data: slices.Clone(m.Data), TrafficClass: t.TrafficClass, HopLimit: t.HopLimit}
	if m.Kind == mad.REQ || m.Kind == mad.REP {
		p.InitiatorDepth, p.ResponderResources = cmp.Or(int(t.InitiatorDepth), -1), cmp.Or(int(t.ResponderResources), -1)
		p.RNRLimit = cmp.Or(int(m.RNRRetry), -1) % qp.MostRetries
	}
	return p
}
