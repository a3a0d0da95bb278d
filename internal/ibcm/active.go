package ibcm

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// NewID returns an ID from which to call peer, at source. That has an address of the device or none, and a
// port or 0. Follow it with Connect, Resolve or Abandon.
func (a *Manager) NewID(source netip.AddrPort, peer Addr, handler func(Event)) (*ID, error) {
	port, err := a.portFor(source.Port(), peer)
	if err != nil {
		return nil, err
	}
	return a.NewBoundID(netip.AddrPortFrom(source.Addr(), port), peer, handler), nil
}

// NewBoundID is NewID for a caller that has chosen the port, and may share it.
func (a *Manager) NewBoundID(source netip.AddrPort, peer Addr, handler func(Event)) *ID {
	port := source.Port()
	c := a.newID(Addr{a.dev.FlowTo(source.Addr(), peer.Device).Src, port}, peer)
	c.Header = mad.Address{Src: netip.AddrPortFrom(c.Local.Device.Addr(), port), Dst: peer.Device.Addr()}
	c.handler, c.tid = handler, uint64(a.rand.Uint32())<<32|uint64(c.localID)
	return c
}

// Connect sends req as a REQ. The caller has set what it says of the QP, and the private
// data. timeout is how long the peer may be silent, now and when disconnecting.
func (c *ID) Connect(req mad.Message, timeout time.Duration) {
	const (
		retries       = 15
		permissiveLID = 0xffff
	)
	space := mad.SpaceTCP
	if req.Transport == mad.TransportUC {
		space = mad.SpaceIB
	}
	c.useQPN(req.QPN)
	req.GUID, req.MaxCMRetries = c.a.guid, retries
	req.RemoteCMTimeout, req.LocalCMTimeout = qp.TimeoutCode(timeout, retries), qp.TimeoutCode(timeout, retries)
	c.class = req.TrafficClass
	req.LocalLID, req.RemoteLID, req.HopLimit = permissiveLID, permissiveLID, cmp.Or(req.HopLimit, 64)
	req.LocalGID, req.RemoteGID = c.Local.Device.Addr(), c.Peer.Device.Addr()
	c.Trace("icm_send_req")
	c.state, c.timeout = reqSent, timeout
	c.sendRequest(c.address(&req, mad.REQ), space)
}

// Resolve sends a SIDR_REQ.
func (c *ID) Resolve(data []byte, timeout time.Duration) {
	c.Trace("icm_send_sidr_req")
	c.state, c.timeout = sidrReqSent, timeout
	c.sendRequest(c.address(&mad.Message{Data: data}, mad.SIDRReq), mad.SpaceUDP)
}

// sendRequest adds rdma_cm's fields to m.
func (c *ID) sendRequest(m *mad.Message, usual mad.Space) {
	m.Data = append(c.Header.Append(make([]byte, 0, mad.AddressSize+len(m.Data))), m.Data...)
	m.ServiceID, m.PKey = cmp.Or(c.Space, usual).ServiceID(c.Peer.Port), wire.DefaultPKey
	c.ask(m)
}

// useQPN has the QP's last connection send its DREQ first, if that is delayed. The peer
// would otherwise take it for stale.
func (c *ID) useQPN(qpn uint32) {
	c.localQPN, c.hasQPN = wire.QPN(qpn), true
	if last := c.a.leaving[c.localQPN]; last != nil {
		last.sendDREQ()
	}
}

func (a *Manager) validQPN(m *mad.Message) bool {
	return a.others != nil || qp.CheckQPN("", wire.QPN(m.QPN)) == nil
}

func (c *ID) onREP(m *mad.Message) bool {
	switch a := c.a; {
	case c.state == established && !c.passive:
		c.Trace("icm_send_dup_rep")
		a.sendAgain(c.flow(), c.message(mad.RTU))
	case c.state == repRcvd:
		a.counters.Inc(stats.CMDuplicates)
	case !c.state.awaitsREP():
		a.emit("icm_rep_unknown_err", localID(c.localID), remoteID(c.Heard.LocalID), c.state.attr())
		return false
	case !a.validQPN(m):
		a.counters.Inc(stats.DropMADMalformed)
	case a.endStale(c.flow(), m):
		c.end(Event{Kind: Rejected, Reason: ReasonStale})
	default:
		c.recordPeer(m)
		c.state = repRcvd
		// The REQ is withdrawn last: with no other user, the peer's record would be dropped.
		c.handler(Event{Kind: Replied})
		if c.state == repRcvd {
			c.answered()
		}
	}
	return true
}

// SendRTU accepts the peer's REP.
func (c *ID) SendRTU() {
	if c.state == repRcvd {
		c.Trace("icm_send_rtu")
		c.a.send(c.flow(), c.message(mad.RTU))
		c.establish()
	}
}

func (c *ID) onSIDRRep(m *mad.Message) bool {
	switch {
	case c.state != sidrReqSent:
		return false
	case m.Reason == 0 && !c.a.validQPN(m):
		c.a.counters.Inc(stats.DropMADMalformed)
		return true
	}
	c.answered()
	c.recordPeer(m)
	if m.Reason != 0 {
		c.end(Event{Kind: Rejected, Reason: sidrReasons[min(int(m.Reason), len(sidrReasons)-1)], Data: c.Heard.Data})
	} else {
		c.handler(Event{Kind: Established})
		c.end(Event{Kind: Closed})
	}
	return true
}
