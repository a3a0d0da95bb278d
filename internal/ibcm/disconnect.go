package ibcm

import (
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// Disconnect sends a DREQ, or the DREP that the peer waits for. Before the RTU it waits for
// that: the client may think itself connected, or not know our ID yet.
func (c *ID) Disconnect() {
	c.leaving = true
	switch c.state {
	case established:
		c.sendDREQ()
	case dreqRcvd:
		c.sendDREP()
	case timewait:
		c.Trace("icm_dreq_skipped")
	}
}

// DisconnectAfter is Disconnect with the DREQ delayed, unless the QP is connected again first.
func (c *ID) DisconnectAfter(delay time.Duration) {
	c.leaving = true
	if c.state == established {
		c.a.leaving[c.localQPN] = c
		c.withdraw()
		c.setTimer(c.a.link.Now().Add(delay))
	}
}

// PresumeDead ends a connection whose peer has not answered keepalives. It sends one DREQ, in
// case only the way back is broken.
func (c *ID) PresumeDead(cause error) {
	c.sendDREQOnce()
	c.enterTimewait(Event{Kind: TimedOut, Cause: cause})
}

// endStale reports whether m, a new REQ or REP, names a QP that is connected here
// already. Its owner has then forgotten that connection; both are ended.
func (a *Manager) endStale(back wire.Flow, m *mad.Message) bool {
	from := back.Dst
	old := a.remoteQPs[remote{from, m.QPN}]
	if old == nil {
		return false
	}
	a.traceStray("icm_staleconn_err", m)
	a.rejectStray(back, m, ReasonStale)
	delete(a.remoteQPs, remote{from, m.QPN})
	if old.state.awaitsAnswer() {
		old.rejectRequest(ReasonStale, nil, clientLeft)
	} else {
		old.interrupt(errs.Disconnected.Errorf("the connection is stale: the peer has used its QP %#x for another", m.QPN))
		old.Disconnect()
	}
	return true
}

// dreq has the QP's class, so that it cannot overtake the last ACK in another queue.
func (c *ID) dreq() *mad.Message {
	return c.address(&mad.Message{QPN: c.Heard.QPN, TrafficClass: c.class}, mad.DREQ)
}

func (c *ID) sendDREQ() {
	if c.state != dreqSent {
		c.Trace("icm_send_dreq")
	}
	c.state = dreqSent
	if c.a.leaving[c.localQPN] == c {
		delete(c.a.leaving, c.localQPN)
	}
	c.ask(c.dreq())
}

// sendDREQOnce is for an end that will not wait for the answer.
func (c *ID) sendDREQOnce() {
	c.Trace("icm_send_dreq")
	c.a.send(c.flow(), c.dreq())
}

func (c *ID) onDREQ(m *mad.Message) bool {
	if !c.hasQPN || m.QPN != uint32(c.localQPN) || c.Heard.Kind == 0 {
		c.Trace("icm_dreq_unknown_err")
		return false
	}
	c.tid = m.TID
	switch c.state {
	case timewait:
		c.a.sendAgain(c.flow(), c.message(mad.DREP))
	case dreqRcvd:
		c.a.counters.Inc(stats.CMDuplicates)
	default:
		c.answered() // a DREQ of ours that this has crossed needs no other answer
		c.state = dreqRcvd
		c.handler(Event{Kind: Disconnected, Cause: errs.Disconnected.Errorf("%v has disconnected", c.Peer)})
		if c.leaving && c.state == dreqRcvd {
			c.sendDREP()
		}
	}
	return true
}

func (c *ID) sendDREP() {
	c.enterTimewait(Event{Kind: Closed})
	c.Trace("icm_send_drep")
	c.a.send(c.flow(), c.message(mad.DREP))
}

func (c *ID) onDREP() bool {
	switch c.state {
	case dreqSent:
		c.answered()
		c.enterTimewait(Event{Kind: Closed})
	case timewait:
		c.a.counters.Inc(stats.CMDuplicates)
	default:
		return false
	}
	return true
}
