//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/address"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/verbs"
)

// cmTimeout is how long a peer may be silent. It is about what Linux allows.
const cmTimeout = time.Minute

var errDestroyed = errs.Closed.Errorf("the program has destroyed its ID")

// terms is what the two sides have said of their QPs.
type terms struct {
	heard                              *mad.Message // the peer's request or reply, or nil
	mtu                                verbs.MTU
	recvPSN                            uint32
	responderResources, initiatorDepth uint8
	retryCount                         uint8
	qpn                                verbs.QPN // the program's, once it has connected or accepted
}

type remoteQP struct {
	ip  netip.Addr
	qpn verbs.QPN
}

func (id *cmID) remoteQP() remoteQP {
	return remoteQP{id.peer.Addr().WithZone(""), verbs.QPN(id.heard.QPN)}
}

// do calls f with the gate, unless the ID's connection has ended.
func (id *cmID) do(f func()) error {
	return id.dev.ConnectionManager().Do(func() error {
		if id.ended {
			return failure(unix.EINVAL, "the connection has ended, or its client has given up")
		}
		f()
		return nil
	})
}

// privateData checks that the data fits in a message of that kind.
func privateData(data []byte, kind mad.Kind) ([]byte, error) {
	room := kind.Room()
	if kind == mad.REQ || kind == mad.SIDRReq {
		room -= mad.AddressSize
	}
	return data, errs.InRange("private_data_len", len(data), 0, fmt.Sprint("room in a ", kind), room)
}

// kind chooses between the message for a connection and that for datagrams.
func (id *cmID) kind(connected, datagram mad.Kind) mad.Kind {
	if id.typ == verbs.UD {
		return datagram
	}
	return connected
}

// describe returns what a REQ or a REP says of the program's QP.
func (id *cmID) describe(p *connParam, kind mad.Kind) (m mad.Message, err error) {
	m = mad.Message{
		QPN: p.QPN & 0xffffff, PSN: id.recvPSN, ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RNRRetry: min(p.RNRRetry, qp.MostRetries), FlowControl: min(p.FlowControl, 1), SRQ: min(p.SRQ, 1),
	}
	if m.Data, err = privateData(p.Data[:p.Length], kind); err == nil && kind != mad.SIDRReq {
		err = qp.CheckQPN("qp_num", verbs.QPN(m.QPN))
	}
	if err == nil {
		id.responderResources, id.initiatorDepth = p.ResponderResources, p.InitiatorDepth
		id.qpn = verbs.QPN(m.QPN)
	}
	return m, err
}

func (c *cmCall) connect(in *connectArgs) error {
	id, err := c.id(in.ID, idRouteResolved)
	if err != nil {
		return err
	}
	id.peer = id.findPeer() // a listener may have come since
	req, err := id.describe(&in.Param, id.kind(mad.REQ, mad.SIDRReq))
	if err = cmp.Or(err, address.CheckPeer("the destination", id.dev.ip(), id.peer.Addr())); err != nil {
		return err
	}
	id.retryCount = min(in.Param.RetryCount, qp.MostRetries)
	req.SetMTU(int(id.mtu))
	req.AnyMTU, req.RetryCount, req.AckTimeout, req.Transport = 1, id.retryCount, id.ackTimeout, flag(id.typ == verbs.UC)
	req.TrafficClass = id.trafficClass
	cm := id.dev.ConnectionManager()
	return cm.Do(func() error {
		if id.conn, err = cm.NewID(netip.AddrPortFrom(netip.Addr{}, id.src.Port()), ibcm.Addr{Device: id.peer, Port: id.dst.Port()}, id.handleEvent); err != nil {
			return err
		}
		src := netip.AddrPortFrom(id.src.Addr().Unmap(), id.src.Port())
		id.conn.Space, id.conn.Header, id.state = id.space, mad.Address{Src: src, Dst: id.dst.Addr().Unmap()}, idConnecting
		if id.typ == verbs.UD {
			id.conn.Resolve(req.Data, cmTimeout)
		} else {
			id.conn.Connect(req, cmTimeout)
		}
		return nil
	})
}

// accept answers a request, or without parameters the peer's reply.
func (c *cmCall) accept(in *acceptArgs) error {
	if in.Param.Valid == 0 {
		id, err := c.id(in.ID, idReplied)
		if err == nil {
			id.state, err = idConnected, id.do(id.conn.SendRTU)
		}
		return err
	}
	id, err := c.id(in.ID, idRequested)
	if err != nil {
		return err
	}
	rep, err := id.describe(&in.Param, id.kind(mad.REP, mad.SIDRRep))
	if err != nil {
		return err
	}
	if id.heard.AnyMTU != 0 {
		rep.SetMTU(int(id.mtu))
	}
	return id.do(func() {
		if id.userID, id.state = in.UserID, idAccepted; id.typ == verbs.UD {
			id.conn.Answer(verbs.QPN(rep.QPN), datagramQKey, rep.Data)
		} else {
			rep.TrafficClass = id.trafficClass
			id.conn.Accept(rep, cmTimeout)
		}
	})
}

func (c *cmCall) reject(in *rejectArgs) error {
	const lacksVendorOption = 35
	id, err := c.id(in.ID, idRequested, idReplied, idConnecting, idAccepted)
	if err != nil {
		return err
	}
	reason := cmp.Or(ibcm.Reason(in.Reason), ibcm.ReasonConsumer)
	data, err := privateData(in.Data[:in.Length], id.kind(mad.REJ, mad.SIDRRep))
	switch {
	case err != nil:
		return err
	case reason != ibcm.ReasonConsumer && reason != lacksVendorOption:
		return failure(unix.EINVAL, "a program cannot give reason %d", reason)
	}
	id.state = idDisconnected
	return id.do(func() { id.conn.Reject(reason, data, errDestroyed) })
}

// disconnect succeeds in any state of a connection, as on Linux.
func (c *cmCall) disconnect(in *justHandle) error {
	id, err := c.id(in.Handle, idConnecting, idReplied, idRequested, idAccepted, idConnected, idDisconnected)
	if err == nil && id.sawHandshake() {
		_ = id.do(id.conn.Disconnect)
	}
	return err
}

// sawHandshake reports whether the peer may think itself connected.
func (id *cmID) sawHandshake() bool {
	return id.state == idAccepted || id.state == idConnected || id.state == idDisconnected
}

// hangUp ends the connection of an ID that is destroyed. A DREQ is repeated until it is answered.
func (id *cmID) hangUp() {
	if id.heard != nil && id.manager.peers[id.remoteQP()] == id.peer {
		delete(id.manager.peers, id.remoteQP())
	}
	switch {
	case id.conn == nil:
	case id.sawHandshake():
		_ = id.do(id.conn.Disconnect)
	default:
		_ = id.do(func() { id.conn.Abandon(errDestroyed) })
	}
}

func (c *cmCall) notify(in *valueArgs) error {
	id, err := c.id(in.ID, idAccepted, idConnected)
	switch {
	case err != nil:
		return err
	case in.Value != uint32(verbs.EventCommEstablished):
		return failure(unix.EINVAL, "the event is %d, and only IBV_EVENT_COMM_EST can be passed on", in.Value)
	case id.state == idConnected:
		c.quiet = true // the RTU has come meanwhile, which the manual tells programs to expect
		return unix.EISCONN
	}
	return id.do(id.conn.Confirm)
}

// initQPAttr returns the attributes for the program's next ibv_modify_qp.
func (c *cmCall) initQPAttr(in *idArgs) error {
	id, err := c.id(in.ID)
	if err != nil {
		return err
	}
	const initial = verbs.AttrState | verbs.AttrPKeyIndex | verbs.AttrPort
	a, mask, reliable := cmQPAttr{State: in.Value, Port: 1}, verbs.AttrState, id.typ == verbs.RC
	switch state := verbs.State(in.Value); {
	case id.dev == nil, in.Value > uint32(verbs.StateError):
		return failure(unix.EINVAL, "the state is %d, and the ID is %s and must have a device", in.Value, id.state)
	case id.typ == verbs.UD:
		mask, a.QKey = initial|verbs.AttrQKey, datagramQKey
	case state == verbs.StateInit, id.conn == nil:
		if mask = initial | verbs.AttrAccess; id.conn != nil {
			a.Access = uint32(verbs.AccessRemoteWrite)
		}
		if id.responderResources > 0 {
			a.Access |= uint32(qp.RemoteRights)
		}
	case id.heard == nil, state != verbs.StateRTR && state != verbs.StateRTS:
		return failure(unix.EINVAL, "it has no attributes for %v while the ID is %s", state, id.state)
	case state == verbs.StateRTR:
		a.AH, a.PathMTU, a.DestQPN, a.RecvPSN = id.pathTo(id.peer.Addr()), uint32(mtuCode(id.mtu)), id.heard.QPN, id.recvPSN
		if mask |= verbs.AttrDest | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN; reliable {
			mask, a.MaxDestReadAtomic = mask|verbs.AttrMaxDestReadAtomic|verbs.AttrMinRNRTimer, id.responderResources
		}
	default:
		if mask, a.SendPSN = mask|verbs.AttrSendPSN, id.heard.PSN; reliable {
			mask |= verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxReadAtomic | verbs.AttrTimeout
			a.RetryCount, a.RNRRetry, a.MaxReadAtomic, a.Timeout = id.retryCount, id.heard.RNRRetry, id.initiatorDepth, id.ackTimeout
		}
	}
	a.Mask = uint32(mask)
	return store(c.caller, in.Response, c.room, a)
}
