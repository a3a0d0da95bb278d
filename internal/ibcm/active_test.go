package ibcm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
)

func TestClientConnects(t *testing.T) {
	converse(t, func(c *conversation) {
		e, req := c.connect()
		header, _ := req.Address()
		assert.Equal(c.t, mad.SpaceTCP.ServiceID(port), req.ServiceID)
		assert.Equal(c.t, e.Local.Port, header.Src.Port())
		assert.Equal(c.t, "hello", string(req.Data[mad.AddressSize:][:5]))
		c.expect(e, "REQ_SENT")

		c.send(to(e, mad.REP))
		c.expect(e, "REP_RCVD", ibcm.Replied)
		assert.EqualValues(c.t, peerQPN, e.Heard.QPN)
		c.send(to(e, mad.REP))
		c.silence(2 * timeout) // the caller may take its time
		c.expect(e, "REP_RCVD")

		c.do(e.SendRTU)
		rtu := c.receive(mad.RTU)
		assert.Equal(c.t, []uint32{req.LocalID, peerID}, []uint32{rtu.LocalID, rtu.RemoteID})
		c.expect(e, "ESTABLISHED", ibcm.Established)

		c.send(to(e, mad.REP)) // as if the RTU were lost
		assert.Equal(c.t, rtu, c.receive(mad.RTU))
		c.hangUp(e)
	})
}

func TestUnansweredREQIsRepeatedAndThenWithdrawn(t *testing.T) {
	converse(t, func(c *conversation) {
		e, req := c.connect()
		c.receiveRepeats(mad.REQ)
		assert.Equal(c.t, req.GUID, c.receiveREJ(ibcm.ReasonTimeout).GUID, "by which Linux finds the request")
		assert.ErrorIs(c.t, c.expect(e, "IDLE", ibcm.TimedOut).Cause, errs.Unreachable)

		c.send(to(e, mad.REP))
		c.receiveREJ(ibcm.ReasonUnknownID)
	})
}

func TestShortTimeoutHasRoomForEightTries(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.newEnd()
		c.do(func() { e.Connect(mad.Message{QPN: ownQPN}, 80*ms) })
		c.receive(mad.REQ)
		for range 7 {
			c.receiveAfter(10*ms, mad.REQ)
		}
		c.receiveAfter(10*ms, mad.REJ)
	})
}

func TestEachMRARestartsTheTimeout(t *testing.T) {
	converse(t, func(c *conversation) {
		e, _ := c.connect()
		wrong := to(e, mad.MRA)
		wrong.Subject = mad.AboutREP
		c.send(wrong)
		c.expect(e, "REQ_SENT")

		for range timeout / time.Second { // twice the timeout in all
			c.send(to(e, mad.MRA))
			c.receiveAfter(2*time.Second, mad.REQ)
		}
		c.expect(e, "MRA_REQ_RCVD")
		for range timeout/(2*time.Second) - 2 {
			c.receiveAfter(2*time.Second, mad.REQ)
		}
		c.receiveAfter(2*time.Second, mad.REJ)
		assert.ErrorIs(c.t, c.expect(e, "IDLE", ibcm.TimedOut).Cause, errs.TimedOut, "the peer was reached")
	})
}

func TestClientIsRejected(t *testing.T) {
	for reason, state := range map[ibcm.Reason]string{ibcm.ReasonConsumer: "IDLE", ibcm.ReasonStale: "TIMEWAIT"} {
		converse(t, func(c *conversation) {
			e, _ := c.connect()
			rej := rejection(e, reason)
			rej.Data = []byte("busy")
			c.send(rej)
			last := c.expect(e, state, ibcm.Rejected)
			assert.Equal(c.t, reason, last.Reason)
			assert.Equal(c.t, "busy", string(last.Data[:4]))
		})
	}
}

func TestClientGivesUp(t *testing.T) {
	converse(t, func(c *conversation) {
		e, _ := c.connect()
		c.do(func() { e.Abandon(errs.Closed) })
		c.receiveREJ(ibcm.ReasonTimeout)
		assert.ErrorIs(c.t, c.expect(e, "IDLE", ibcm.Closed).Cause, errs.Closed)
	})
}

func TestREPCountsOnlyFromThePeerAndWithAValidQPN(t *testing.T) {
	converse(t, func(c *conversation) {
		e, _ := c.connect()
		bad := to(e, mad.REP)
		bad.QPN = mad.QPN
		c.send(bad)

		other := *c
		other.peer = c.net.NewPeer(c.peer.Target)
		other.send(to(e, mad.REP))
		other.receiveREJ(ibcm.ReasonUnknownID)
		c.expect(e, "REQ_SENT")
		c.send(rejection(e, ibcm.ReasonConsumer))
	})
}

func TestREPForAConnectedQPEndsBothConnections(t *testing.T) {
	converse(t, func(c *conversation) {
		old := c.connected()
		e, _ := c.connect()
		rep := to(e, mad.REP)
		rep.LocalID++
		c.send(rep)
		assert.Equal(c.t, rep.LocalID, c.receiveREJ(ibcm.ReasonStale).RemoteID)
		assert.Equal(c.t, ibcm.ReasonStale, c.expect(e, "IDLE", ibcm.Rejected).Reason)
		assert.Equal(c.t, old.number, c.receive(mad.DREQ).LocalID)
		c.send(to(old, mad.DREP))
		c.expect(old, "TIMEWAIT", ibcm.Interrupted, ibcm.Closed)
	})
}

func TestResolution(t *testing.T) {
	resolve := func(c *conversation, status uint16) *end {
		e := c.newEnd()
		c.do(func() { e.Resolve(nil, timeout) })
		req := c.receive(mad.SIDRReq)
		assert.Equal(c.t, mad.SpaceUDP.ServiceID(port), req.ServiceID)
		c.receiveAfter(100*ms, mad.SIDRReq)
		c.send(mad.Message{Kind: mad.SIDRRep, RemoteID: req.LocalID, QPN: peerQPN, QKey: 9, Reason: status})
		return e
	}
	converse(t, func(c *conversation) {
		e := resolve(c, 0)
		c.expect(e, "IDLE", ibcm.Established, ibcm.Closed)
		assert.Equal(c.t, []uint32{peerQPN, 9}, []uint32{e.Heard.QPN, e.Heard.QKey})
		assert.Equal(c.t, ibcm.ReasonConsumer, c.expect(resolve(c, 2), "IDLE", ibcm.Rejected).Reason)
	})
}
