package ibcm

import (
	"cmp"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// Terms is a connection's parameters, as far as one side knows them. It makes that side's REQ or
// REP and its QP's attributes, as Linux's ib_cm does. It belongs to the caller, and needs no gate.
type Terms struct {
	// The caller sets these first. RecordPeer lowers the MTU to the peer's, and takes from a REQ
	// the packet life and whichever of the class and the hop limit is zero.
	Type         qp.Type
	RecvPSN      qp.PSN // each side chooses what it receives
	MTU          wire.MTU
	TrafficClass wire.TrafficClass
	HopLimit     uint8 // zero for the usual one
	PacketLife   uint8 // a code for 4.096 µs × 2^code

	// These follow the last message, whichever side sent it. The depths are this side's.
	ResponderResources, InitiatorDepth uint8
	RetryCount                         uint8
	QPN                                wire.QPN     // this side's, once it has made its offer
	Peer                               *mad.Message // the peer's request or reply, or nil
}

// An Offer is what one side's program says in its REQ or REP.
type Offer struct {
	QPN                                wire.QPN
	ResponderResources, InitiatorDepth uint8
	RetryCount                         uint8 // for both QPs; only a client's counts
	RNRRetry                           uint8 // for the peer's QP
	SRQ, FlowControl                   bool
	VendorID, Options                  uint32 // of enhanced connection establishment
	Data                               []byte
}

// Request records a client's offer, and returns the message for [ID.Connect].
func (t *Terms) Request(o Offer) mad.Message {
	t.RetryCount = min(o.RetryCount, qp.MostRetries)
	req := t.offer(o)
	req.RetryCount, req.AckTimeout, req.HopLimit = t.RetryCount, ackTimeoutFor(t.PacketLife), t.HopLimit
	req.AnyMTU = 1
	req.SetMTU(int(t.MTU))
	if t.Type == qp.UC {
		req.Transport = mad.TransportUC
	}
	return req
}

// Reply records a server's offer, and returns the message for [ID.Accept]. It follows RecordPeer.
func (t *Terms) Reply(o Offer) mad.Message {
	rep := t.offer(o)
	if t.Peer.AnyMTU != 0 {
		rep.SetMTU(int(t.MTU))
	}
	return rep
}

func (t *Terms) offer(o Offer) mad.Message {
	const low24 = 1<<24 - 1
	t.QPN, t.ResponderResources, t.InitiatorDepth = o.QPN&low24, o.ResponderResources, o.InitiatorDepth
	return mad.Message{
		QPN: uint32(t.QPN), PSN: uint32(t.RecvPSN), TrafficClass: uint8(t.TrafficClass),
		ResponderResources: o.ResponderResources, InitiatorDepth: o.InitiatorDepth,
		RNRRetry: min(o.RNRRetry, qp.MostRetries), SRQ: bit(o.SRQ), FlowControl: bit(o.FlowControl),
		VendorID: o.VendorID & low24, Options: o.Options, Data: o.Data,
	}
}

func bit(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

// ackTimeoutFor returns the code of a path's round trip plus a device's longest delay of an ACK. Each
// code doubles the time, and Linux rounds the sum up only if the two are near.
func ackTimeoutFor(life uint8) uint8 {
	const longest = 31
	roundTrip := min(life, longest) + 1
	code := max(roundTrip, ackDelay)
	if code-min(roundTrip, ackDelay) <= 1 {
		code++
	}
	return min(code, longest)
}

// RecordPeer takes the terms from the peer's request or reply, which must not change afterwards.
// The depths become what the peer asks for.
func (t *Terms) RecordPeer(m *mad.Message) {
	t.Peer, t.ResponderResources, t.InitiatorDepth = m, m.InitiatorDepth, m.ResponderResources
	if m.MTU != 0 {
		t.MTU = min(t.MTU, wire.MTU(m.MTUBytes()))
	}
	if m.Kind != mad.REQ {
		return
	}
	t.RetryCount, t.PacketLife = m.RetryCount, max(m.AckTimeout, 1)-1
	t.TrafficClass = cmp.Or(t.TrafficClass, wire.TrafficClass(m.TrafficClass))
	if m.HopLimit != (link.Marking{}).Hops() {
		t.HopLimit = cmp.Or(t.HopLimit, m.HopLimit)
	}
}

// SetAttr sets in a what an RC or UC QP needs for its move to INIT, RTR or RTS, and returns the mask
// of that move. The last two follow RecordPeer. The caller adds the addresses, and any RNR timer.
func (t *Terms) SetAttr(a *qp.Attr, to qp.State) qp.Mask {
	a.State = to
	switch to {
	case qp.Init:
		a.Port, a.Access = 1, mr.RemoteWrite
		if t.ResponderResources > 0 {
			a.Access = qp.RemoteRights
		}
	case qp.RTR:
		a.DestQPN, a.RecvPSN, a.PathMTU = wire.QPN(t.Peer.QPN), t.RecvPSN, t.MTU
		a.TrafficClass, a.HopLimit = t.TrafficClass, t.HopLimit
		if t.Type == qp.RC {
			a.MaxDestReadAtomic = int(t.ResponderResources)
		}
	case qp.RTS:
		a.SendPSN = qp.PSN(t.Peer.PSN)
		if t.Type == qp.RC {
			a.RetryCount, a.RNRRetry, a.Timeout = t.RetryCount, t.Peer.RNRRetry, t.PacketLife+1
			a.MaxReadAtomic = int(t.InitiatorDepth)
		}
	}
	if t.Type == qp.RC {
		return qp.RC.Needs(to)
	}
	return qp.UC.Needs(to)
}
