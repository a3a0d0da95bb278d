package ibcm

import (
	"cmp"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// requestLife is how long a request outlasts the last sign of its client. Linux
// repeats one only when the service timeout of an MRA has passed.
const requestLife = 3 * time.Minute

// ackDelay is the code of the longest that a device delays an ACK: 134 ms, which rxe gives too.
const ackDelay = 15

var clientLeft = Event{Kind: Rejected, Reason: ReasonTimeout}

// onRequest takes a REQ or a SIDR_REQ.
func (a *Manager) onRequest(now link.Instant, back wire.Flow, m *mad.Message) {
	from := back.Dst
	if c := a.requests[remote{from, m.LocalID}]; c != nil {
		c.onDuplicateRequest(now)
		return
	}
	if answer := a.answers.find(from, m); answer != nil {
		a.sendAgain(back, answer)
		return
	}
	if m.Kind == mad.REQ && !a.validQPN(m) {
		a.counters.Inc(stats.DropMADMalformed)
		return
	}
	if m.Kind == mad.REQ && a.endStale(back, m) {
		return
	}
	header, l, reason := a.route(back, m)
	if l == nil {
		if reason == ReasonNoListener {
			a.emit("icm_no_listener_err", localID(0), remoteID(m.LocalID), idle.attr(), noLAP)
		}
		a.rejectStray(back, m, reason)
		return
	}
	if l.backlog.Len() >= l.Backlog { // as on Linux, the client tries again
		a.counters.Inc(stats.DropBacklog)
		return
	}
	space, port := m.Service()
	c := a.newID(Addr{back.Src, port}, Addr{from, header.Src.Port()})
	c.passive, c.tid, c.state = true, m.TID, sidrReqRcvd
	if m.Kind == mad.REQ {
		c.state = reqRcvd
	}
	c.Space, c.Header, m.Data = space, header, m.Data[mad.AddressSize:]
	c.recordPeer(m)
	c.giveUpAt = now.Add(requestLife)
	c.setTimer(c.giveUpAt)
	a.requests[remote{from, m.LocalID}] = c
	c.listener, c.place = l, l.backlog.PushBack(c)
	c.handler = l.OnRequest(c)
}

// route returns the listener for a new request, or the reason why there is none.
func (a *Manager) route(back wire.Flow, m *mad.Message) (header mad.Address, l *Listener, reason Reason) {
	space, port := m.Service()
	wanted, usual := qp.UD, mad.SpaceUDP
	if m.Kind == mad.REQ {
		wanted, usual = qp.RC+qp.Type(m.Transport), mad.SpaceTCP
	}
	l = cmp.Or(a.listeners[service{m.Kind != mad.REQ, port}], a.others)
	header, ok := m.Address()
	switch mtu := wire.MTU(m.MTUBytes()); {
	case l == nil, space != usual && space != mad.SpaceIB:
		reason = ReasonNoListener
	case !ok:
		reason = ReasonUnsupported
	case l.Type != wanted && l != a.others:
		reason = ReasonTransport
	case m.Kind == mad.REQ && (m.LocalGID != back.Dst.Addr() || m.RemoteGID != back.Src.Addr()):
		reason = ReasonGID
	case m.Kind == mad.REQ && (qp.CheckMTU("", mtu, wire.MaxPayload) != nil || m.AnyMTU == 0 && mtu > a.dev.MTU()):
		reason = ReasonMTU
	default:
		return header, l, 0
	}
	return header, nil, reason
}

// onDuplicateRequest leaves a REP that may have been lost to its own timer.
func (c *ID) onDuplicateRequest(now link.Instant) {
	if c.state.awaitsAnswer() {
		c.setTimer(now.Add(requestLife))
	}
	if c.state == mraReqSent {
		c.Trace("icm_send_dup_req")
		c.a.sendAgain(c.flow(), c.mra())
		return
	}
	c.a.counters.Inc(stats.CMDuplicates)
	if c.state == reqRcvd {
		c.handler(Event{Kind: RequestRepeated})
	}
}

// Drop ends an unanswered request as if its backlog had been full: the client tries again.
func (c *ID) Drop() {
	c.a.counters.Inc(stats.DropBacklog)
	c.dropped = true
	c.end(Event{Kind: Closed})
}

// SendMRA tells the client of an unanswered REQ to keep waiting. Otherwise it does nothing.
func (c *ID) SendMRA() {
	if c.state == reqRcvd {
		c.Trace("icm_send_mra")
		c.state = mraReqSent
		c.a.send(c.flow(), c.mra())
	}
}

// SendMRAAfter calls SendMRA if a new request is still unanswered after delay.
func (c *ID) SendMRAAfter(delay time.Duration) { c.setTimer(c.a.link.Now().Add(delay)) }

func (c *ID) mra() *mad.Message {
	const serviceTimeout = 24 // 69 s, as Linux asks
	return c.address(&mad.Message{Subject: mad.AboutREQ, ServiceTimeout: serviceTimeout}, mad.MRA)
}

// Accept answers a REQ with rep as a REP. Its arguments are as for [ID.Connect].
func (c *ID) Accept(rep mad.Message, timeout time.Duration) {
	c.useQPN(rep.QPN)
	rep.GUID, rep.AckTimeout = c.a.guid, ackDelay
	c.Trace("icm_send_rep")
	c.state, c.timeout, c.class = repSent, timeout, cmp.Or(rep.TrafficClass, c.Heard.TrafficClass)
	c.ask(c.address(&rep, mad.REP))
}

// Answer answers a SIDR_REQ, which ends c.
func (c *ID) Answer(qpn wire.QPN, qkey wire.QKey, data []byte) {
	m := &mad.Message{ServiceID: c.Heard.ServiceID, QPN: uint32(qpn), QKey: uint32(qkey), Data: slices.Clone(data)}
	c.Trace("icm_send_sidr_rep")
	c.conclude(*c.address(m, mad.SIDRRep), Event{Kind: Closed})
}

// conclude ends a request with its final answer.
func (c *ID) conclude(answer mad.Message, last Event) {
	c.a.send(c.flow(), &answer)
	c.a.answers.add(c.Peer.Device, answer)
	c.end(last)
}

// Confirm says that data has overtaken the RTU, and stands in for it.
func (c *ID) Confirm() {
	if c.state.awaitsRTU() {
		c.establish()
	}
}

// RepeatREP draws a sign of life from the client of an established connection, which answers
// each REP with an RTU. That is reported as [Established].
func (c *ID) RepeatREP() {
	run := stats.CMSent
	if c.repeatedREP {
		run = stats.CMRetried
	}
	c.repeatedREP = true
	c.a.sendEncoded(run, mad.REP, c.flow(), c.request.Class, &c.request.Data)
}

func (c *ID) onRTU() bool {
	switch {
	case c.state.awaitsRTU(), c.state == established && c.repeatedREP:
		c.repeatedREP = false
		c.establish()
	case c.passive && c.hasQPN:
		c.a.counters.Inc(stats.CMDuplicates)
	default:
		c.Trace("icm_establish_err")
		return false
	}
	return true
}
