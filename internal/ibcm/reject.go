package ibcm

import (
	"fmt"
	"slices"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// A Reason is why a peer rejects, with the numbers of InfiniBand.
type Reason uint16

// The reasons that goroce and Linux give.
const (
	ReasonNoQP        Reason = 1
	ReasonNoResources Reason = 3
	ReasonTimeout     Reason = 4 // the peer has given up
	ReasonUnsupported Reason = 5
	ReasonUnknownID   Reason = 6
	ReasonNoListener  Reason = 8
	ReasonTransport   Reason = 9 // the listener takes another type of QP
	ReasonStale       Reason = 10
	ReasonGID         Reason = 12
	ReasonMTU         Reason = 26
	ReasonConsumer    Reason = 28 // the program called Reject
)

// reasons has the names of Linux's tracepoints, and the words for people.
var reasons = map[Reason]struct{ name, words string }{
	ReasonNoQP:        {"NO_QP", "it has no QP available"},
	ReasonNoResources: {"NO_RESOURCES", "it is out of resources"},
	ReasonTimeout:     {"TIMEOUT", "it has given up waiting"},
	ReasonUnsupported: {"UNSUPPORTED", "it does not support the request"},
	ReasonUnknownID:   {"INVALID_COMM_ID", "it knows of no such connection"},
	ReasonNoListener:  {"INVALID_SERVICE_ID", "nobody listens on that port"},
	ReasonTransport:   {"INVALID_TRANSPORT_TYPE", "the listener takes another type of QP"},
	ReasonStale:       {"STALE_CONN", "one of the QPs still had a stale connection, which has now been ended"},
	ReasonGID:         {"INVALID_GID", "the request names other addresses than those it travelled between"},
	ReasonMTU:         {"INVALID_MTU", "it cannot take the path MTU"},
	27:                {"INSUFFICIENT_RESP_RESOURCES", "it has too few responder resources"},
	ReasonConsumer:    {"CONSUMER_DEFINED", "its program refused"},
	31:                {"INVALID_CLASS_VERSION", "it speaks another version of the protocol"},
	35:                {"VENDOR_OPTION_NOT_SUPPORTED", "it lacks a vendor's option"},
}

// String returns r in words, and its number.
func (r Reason) String() string {
	if known, ok := reasons[r]; ok {
		return fmt.Sprintf("%s (reason %d)", known.words, uint16(r))
	}
	return fmt.Sprintf("reason %d", uint16(r))
}

// sidrReasons is the reason that each status of a SIDR_REP stands for.
var sidrReasons = []Reason{1: ReasonNoListener, 2: ReasonConsumer, 3: ReasonNoResources, 4: ReasonUnsupported, 5: ReasonUnsupported}

// SIDRStatus returns the status that stands for r in a SIDR_REP.
func (r Reason) SIDRStatus() uint16 { return uint16(max(1, slices.Index(sidrReasons, r))) }

// Reject turns down a request or a REP, which ends c with cause.
func (c *ID) Reject(reason Reason, data []byte, cause error) {
	last := Event{Kind: Closed, Cause: cause}
	if c.state.awaitsAnswer() {
		c.rejectRequest(reason, slices.Clone(data), last)
	} else {
		c.endWithREJ(reason, data, last)
	}
}

func (c *ID) rejectRequest(reason Reason, data []byte, last Event) {
	no := rejection(&c.Heard, reason)
	no.Data = data
	if c.state == mraReqSent {
		no.LocalID = c.localID
	}
	if no.Kind == mad.REJ {
		c.traceREJ(reason)
	} else {
		c.Trace("icm_send_sidr_rep")
	}
	c.conclude(no, last)
}

// rejectStray rejects a request or a REP that has no ID here.
func (a *Manager) rejectStray(back wire.Flow, m *mad.Message, reason Reason) {
	answer := rejection(m, reason)
	if answer.Kind == mad.REJ {
		a.traceStray("icm_issue_rej", m)
	}
	if m.Kind != mad.REP {
		a.answers.add(back.Dst, answer)
	}
	a.send(back, &answer)
}

// rejection returns the answer that turns m down.
func rejection(m *mad.Message, reason Reason) mad.Message {
	no := mad.Message{Kind: mad.REJ, TID: m.TID, LocalID: m.RemoteID, RemoteID: m.LocalID, Reason: uint16(reason)}
	switch m.Kind {
	case mad.REP:
		no.Subject = mad.AboutREP
	case mad.SIDRReq:
		no.Kind, no.ServiceID, no.Reason = mad.SIDRRep, m.ServiceID, reason.SIDRStatus()
	}
	return no
}

// endWithREJ withdraws from a handshake.
func (c *ID) endWithREJ(reason Reason, data []byte, last Event) {
	m := c.address(&mad.Message{Subject: mad.AboutOther, Reason: uint16(reason), Data: data}, mad.REJ)
	if reason == ReasonTimeout { // Linux finds the connection by the GUID
		m.GUID, m.InfoLength = c.a.guid, 8
	}
	c.traceREJ(reason)
	c.a.send(c.flow(), m)
	c.end(last)
}

func (c *ID) onREJ(m *mad.Message) bool {
	last := Event{Kind: Rejected, Reason: Reason(m.Reason), Data: slices.Clone(m.Data)}
	switch s := c.state; {
	case s == timewait, s == sidrReqSent, s == sidrReqRcvd:
		c.Trace("icm_rej_unknown_err")
		return false
	// A request that has not been accepted has no QP to keep late packets from, and
	// timewait would let a flood hold more of them than the backlog.
	case s == established, s == dreqSent, last.Reason == ReasonStale && !s.awaitsAnswer():
		c.answered()
		c.enterTimewait(last)
	default:
		c.answered()
		c.end(last)
	}
	return true
}
