//go:build linux && (amd64 || arm64)

package ucm

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/address"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/uverbs/internal/abi"
	"github.com/goroce/goroce/verbs"
)

// cmTimeout is how long a peer may be silent. It is about what Linux allows.
const cmTimeout = time.Minute

var errDestroyed = errs.Closed.Errorf("the program has destroyed its ID")

// terms is what the two sides have said of their QPs.
type terms struct {
	heard *mad.Message // the peer's request or reply, or nil
	cmPath
	recvPSN                            uint32
	responderResources, initiatorDepth uint8
	retryCount                         uint8
	qpn                                verbs.QPN // the program's, once it has connected or accepted
}

type remoteQP struct {
	ip  netip.Addr
	qpn verbs.QPN
}

// Peer returns the device that a connection has the remote QP at, or the zero address.
func (m *Manager) Peer(ip netip.Addr, qpn verbs.QPN) netip.AddrPort {
	return m.peers[remoteQP{ip, qpn}]
}

func (id *cmID) remoteQP() remoteQP {
	return remoteQP{id.peer.Addr().WithZone(""), verbs.QPN(id.heard.QPN)}
}

// do calls f with the gate, unless the ID's connection has ended.
func (id *cmID) do(f func()) error {
	return id.dev.ConnectionManager().Do(func() error {
		if id.ended {
			return abi.Failure(unix.EINVAL, "the connection has ended, or its client has given up")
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
func (c *call) describe(id *cmID, p *connParam, kind mad.Kind) (m mad.Message, err error) {
	var extra ece
	_, _ = binary.Decode(c.args, order, &extra) // an older librdmacm has none
	m = mad.Message{
		QPN: p.QPN & 0xffffff, PSN: id.recvPSN, ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RNRRetry: min(p.RNRRetry, qp.MostRetries), FlowControl: p.FlowControl & 1, SRQ: min(p.SRQ, 1),
		VendorID: extra.VendorID & 0xffffff, Options: extra.Options, TrafficClass: id.trafficClass,
	}
	m.Data, err = privateData(p.Data[:p.Length], kind)
	return m, err
}

// keep records what the program has said of its QP, once that is sure to be sent.
func (t *terms) keep(m *mad.Message) {
	t.qpn, t.responderResources, t.initiatorDepth = verbs.QPN(m.QPN), m.ResponderResources, m.InitiatorDepth
}

// ackTimeoutFor returns the code of a path's round trip plus a device's longest delay of an ACK. Each
// code doubles the time, and Linux rounds the sum up only if the two are near.
func ackTimeoutFor(life uint8) uint8 {
	const ackDelay, longest = 15, 31
	roundTrip := min(life, longest) + 1
	code := max(roundTrip, ackDelay)
	if code-min(roundTrip, ackDelay) <= 1 {
		code++
	}
	return min(code, longest)
}

func (c *call) connect(in *connectArgs) error {
	id, err := c.id(in.ID, idRouteResolved)
	switch {
	case err != nil:
		return err
	case in.Param.Valid == 0:
		return abi.Failure(unix.EINVAL, "the parameters are not marked valid")
	case id.typ < verbs.RC, id.typ > verbs.UD:
		return abi.Failure(unix.EINVAL, "the ID has qp_type %d, and there are RC, UC and UD", id.typ)
	}
	peer := id.findPeer(id.dev) // a listener may have come since
	req, err := c.describe(id, &in.Param, id.kind(mad.REQ, mad.SIDRReq))
	if err = cmp.Or(err, address.CheckPeer("the destination", id.dev.IP(), peer.Addr())); err != nil {
		return err
	}
	req.SetMTU(int(id.mtu))
	req.AnyMTU, req.RetryCount, req.AckTimeout, req.Transport = 1, min(in.Param.RetryCount, qp.MostRetries), ackTimeoutFor(id.life), abi.Flag(id.typ == verbs.UC)
	cm := id.dev.ConnectionManager()
	return cm.Do(func() error {
		id.state, id.peer, id.retryCount = idConnecting, peer, req.RetryCount
		id.keep(&req)
		id.conn = cm.NewBoundID(netip.AddrPortFrom(netip.Addr{}, id.src.Port()), ibcm.Addr{Device: peer, Port: id.dst.Port()}, id.handleEvent)
		src := netip.AddrPortFrom(id.src.Addr().Unmap(), id.src.Port())
		id.conn.Space, id.conn.Header = id.space, mad.Address{Src: src, Dst: id.dst.Addr().Unmap()}
		if id.typ == verbs.UD {
			id.conn.Resolve(req.Data, cmTimeout)
		} else {
			id.conn.Connect(req, cmTimeout)
		}
		return nil
	})
}

// accept answers a request, or without parameters the peer's reply. As on Linux, a failure rejects
// the peer, which would otherwise wait in vain.
func (c *call) accept(in *acceptArgs) error {
	id, err := c.id(in.ID)
	switch {
	case err != nil:
		return err
	case in.Param.Valid == 0 && id.state == idReplied:
		err = id.do(func() {
			id.state = idConnected
			id.conn.SendRTU()
		})
	case id.state == idRequested && (in.Param.Valid != 0 || id.typ == verbs.UD):
		err = c.acceptRequest(id, in)
	default:
		err = abi.Failure(unix.EINVAL, "the ID is %s", id.state)
	}
	if err != nil && id.reject(ibcm.ReasonConsumer, nil) == nil {
		return fmt.Errorf("%w; the peer has been rejected", err)
	}
	return err
}

func (c *call) acceptRequest(id *cmID, in *acceptArgs) error {
	rep, err := c.describe(id, &in.Param, id.kind(mad.REP, mad.SIDRRep))
	if err != nil {
		return err
	}
	if id.heard.AnyMTU != 0 {
		rep.SetMTU(int(id.mtu))
	}
	return id.do(func() {
		id.userID, id.state = in.UserID, idAccepted
		id.keep(&rep)
		if id.typ == verbs.UD {
			id.conn.Answer(verbs.QPN(rep.QPN), datagramQKey, rep.Data)
		} else {
			id.conn.Accept(rep, cmTimeout)
		}
	})
}

func (c *call) reject(in *rejectArgs) error {
	const lacksVendorOption = 35
	reason := cmp.Or(ibcm.Reason(in.Reason), ibcm.ReasonConsumer)
	if reason != ibcm.ReasonConsumer && reason != lacksVendorOption {
		return abi.Failure(unix.EINVAL, "a program cannot give reason %d", reason)
	}
	id, err := c.id(in.ID)
	if err != nil {
		return err
	}
	data, err := privateData(in.Data[:in.Length], id.kind(mad.REJ, mad.SIDRRep))
	if err != nil {
		return err
	}
	return id.reject(reason, data)
}

// reject ends a handshake, from either side. Of datagrams only the server can.
func (id *cmID) reject(reason ibcm.Reason, data []byte) error {
	if id.conn == nil || id.typ == verbs.UD && id.state != idRequested {
		return abi.Failure(unix.EINVAL, "the ID is %s", id.state)
	}
	var connected bool
	err := id.do(func() {
		if connected = id.conn.Connected(); !connected {
			id.state = idDisconnected
			id.conn.Reject(reason, data, errDestroyed)
		}
	})
	if connected {
		return abi.Failure(unix.EINVAL, "the connection has been established: use rdma_disconnect")
	}
	return err
}

// disconnect does nothing before the end of the handshake, or to a device's listener, and succeeds
// all the same, as on Linux.
func (c *call) disconnect(in *justID) error {
	id, err := c.id(in.ID)
	switch {
	case err != nil, id.state == idListening && id.dev != nil:
		return err
	case id.conn == nil:
		return abi.Failure(unix.EINVAL, "the ID is %s", id.state)
	}
	_ = id.do(func() { // or it has ended already
		if id.conn.Connected() {
			id.conn.Disconnect()
		}
	})
	if id.state == idConnected {
		id.state = idDisconnecting
	}
	return nil
}

// hangUp ends the connection of an ID that is destroyed. A DREQ is repeated until it is answered.
func (id *cmID) hangUp() {
	if id.heard != nil && id.manager.peers[id.remoteQP()] == id.peer {
		delete(id.manager.peers, id.remoteQP())
	}
	if id.conn == nil {
		return
	}
	_ = id.do(func() { // or it has ended already
		switch {
		case id.conn.Connected():
			id.conn.Disconnect()
		case id.state == idConnecting:
			id.conn.Abandon(errDestroyed)
		default:
			id.conn.Reject(ibcm.ReasonConsumer, nil, errDestroyed)
		}
	})
}

func (c *call) notify(in *valueArgs) error {
	const pathMigrated = 7
	id, err := c.id(in.ID, idAccepted, idConnected)
	switch {
	case err != nil, in.Value == pathMigrated && id.state == idConnected:
		return err
	case in.Value != uint32(verbs.EventCommEstablished):
		return abi.Failure(unix.EINVAL, "the event is %d, and only IBV_EVENT_COMM_EST can be passed on", in.Value)
	case id.state == idConnected:
		c.quiet = true // the RTU has come meanwhile, which the manual tells programs to expect
		return unix.EISCONN
	}
	return id.do(id.conn.Confirm)
}

// initQPAttr returns the attributes for the program's next ibv_modify_qp.
func (c *call) initQPAttr(in *idArgs) error {
	id, err := c.id(in.ID)
	if err != nil {
		return err
	}
	const initial = verbs.AttrState | verbs.AttrPKeyIndex | verbs.AttrPort
	a, mask, reliable := qpAttr{State: in.Value, Port: 1}, verbs.AttrState, id.typ == verbs.RC
	switch state := verbs.State(in.Value); {
	case id.dev == nil, in.Value > uint32(verbs.StateError):
		return abi.Failure(unix.EINVAL, "the state is %d, and the ID is %s and must have a device", in.Value, id.state)
	case id.typ == verbs.UD:
		mask, a.QKey = initial|verbs.AttrQKey, datagramQKey
	case id.state == idListening, id.state == idDisconnecting, id.state == idDisconnected:
		return abi.Failure(unix.EINVAL, "the ID is %s", id.state)
	case id.conn == nil:
		mask = initial | verbs.AttrAccess
	case state == verbs.StateInit:
		mask, a.Access = initial|verbs.AttrAccess, uint32(verbs.AccessRemoteWrite)
		if id.responderResources > 0 {
			a.Access |= uint32(qp.RemoteRights)
		}
	case id.heard == nil, state != verbs.StateRTR && state != verbs.StateRTS:
		return abi.Failure(unix.EINVAL, "it has no attributes for %v while the ID is %s", state, id.state)
	case state == verbs.StateRTR:
		a.AH, a.PathMTU, a.DestQPN, a.RecvPSN = id.pathTo(id.peer.Addr()), uint32(abi.MTUCode(id.mtu)), id.heard.QPN, id.recvPSN
		if mask |= verbs.AttrDest | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN; reliable {
			mask, a.MaxDestReadAtomic = mask|verbs.AttrMaxDestReadAtomic|verbs.AttrMinRNRTimer, id.responderResources
		}
	default:
		if mask, a.SendPSN = mask|verbs.AttrSendPSN, id.heard.PSN; reliable {
			mask |= verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxReadAtomic | verbs.AttrTimeout
			a.RetryCount, a.RNRRetry, a.MaxReadAtomic, a.Timeout = id.retryCount, id.heard.RNRRetry, id.initiatorDepth, id.life+1
			if id.hasAckTimeout {
				a.Timeout = id.ackTimeout
			}
		}
	}
	a.Mask = uint32(mask)
	return abi.Store(c.caller, in.Response, c.room, a)
}
