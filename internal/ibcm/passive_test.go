package ibcm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/qp"
)

func TestServerAccepts(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.expect(e, "REQ_RCVD")
		assert.Equal(c.t, ibcm.Addr{Device: c.peer.Endpoint().Addr, Port: 999}, e.Peer)
		assert.Equal(c.t, "hello", string(e.Heard.Data[:5]))

		rep := c.accept(e)
		assert.Equal(c.t, []uint64{peerTID, peerID, ownQPN}, []uint64{rep.TID, uint64(rep.RemoteID), uint64(rep.QPN)})
		assert.Nil(c.t, c.offer(c.req(0)), "a copy leaves the REP to its timer")
		assert.Equal(c.t, rep, c.receiveAfter(100*ms, mad.REP))

		another := to(e, mad.RTU)
		another.LocalID++
		c.send(another)
		c.expect(e, "REP_SENT")
		c.send(to(e, mad.RTU))
		c.send(to(e, mad.RTU))
		c.silence(2 * timeout)
		c.expect(e, "ESTABLISHED", ibcm.Established)
		c.hangUp(e)

		assert.Nil(c.t, c.offer(c.req(0)), "a late copy is not a new request")
		c.receiveREJ(ibcm.ReasonUnknownID)
	})
}

func TestDataStandsInForTheRTU(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.accept(e)
		c.do(e.Confirm)
		c.do(e.Confirm)
		c.silence(2 * timeout)
		c.expect(e, "ESTABLISHED", ibcm.Established)
		c.hangUp(e)
	})
}

func TestUnansweredREPIsRepeatedAndThenWithdrawn(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.accept(e)
		c.receiveRepeats(mad.REP)
		c.receiveREJ(ibcm.ReasonTimeout)
		assert.ErrorIs(c.t, c.expect(e, "IDLE", ibcm.TimedOut).Unanswered, errs.TimedOut)
	})
}

func TestClientMayAskForTimeToAnswerTheREP(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.accept(e)
		mra := to(e, mad.MRA)
		mra.Subject = mad.AboutREP
		c.send(mra)
		c.receiveAfter(2*time.Second, mad.REP)
		c.send(to(e, mad.RTU))
		c.expect(e, "ESTABLISHED", ibcm.Established)
		c.hangUp(e)
	})
}

func TestWaitingRequestLastsWhileItsClientRepeatsIt(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.send(c.req(0))
		c.expect(e, "REQ_RCVD", ibcm.RequestRepeated)
		c.do(e.SendMRA)
		c.do(e.SendMRA)
		mra := c.receive(mad.MRA)
		for range 3 {
			c.silence(2 * time.Minute)
			c.send(c.req(0))
			assert.Equal(c.t, mra, c.receive(mad.MRA))
		}
		c.silence(3*time.Minute - 1)
		c.expect(e, "MRA_REQ_SENT")
		time.Sleep(time.Nanosecond)
		assert.Equal(c.t, ibcm.ReasonTimeout, c.expect(e, "IDLE", ibcm.Rejected).Reason)
	})
}

func TestRejectionIsRepeatedForEachCopyOfTheREQ(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.do(func() { e.Reject(ibcm.ReasonConsumer, []byte("busy"), nil) })
		rej := c.receiveREJ(ibcm.ReasonConsumer)
		assert.Equal(c.t, "busy", string(rej.Data[:4]))
		c.expect(e, "IDLE", ibcm.Closed)

		assert.Nil(c.t, c.offer(c.req(0)))
		assert.Equal(c.t, rej, c.receive(mad.REJ))

		again := c.req(0)
		again.TID++
		assert.NotNil(c.t, c.offer(again), "another transaction is another request")
	})
}

func TestOnlyTheNewestAnswersAreKept(t *testing.T) {
	converse(t, func(c *conversation) {
		for n := range uint32(4097) {
			c.send(c.req(n))
			c.receiveREJ(ibcm.ReasonNoListener)
		}
		c.listen(qp.RC, 8)
		assert.NotNil(c.t, c.offer(c.req(0)))
		assert.Nil(c.t, c.offer(c.req(1)))
		c.receiveREJ(ibcm.ReasonNoListener)
	})
}

func TestClientWithdrawsItsREQ(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		rej := rejection(e, ibcm.ReasonTimeout) // which cannot name our ID
		c.send(rej)
		c.expect(e, "IDLE", ibcm.Rejected)

		rej.LocalID++ // and this one overtakes its REQ
		c.send(rej)
		assert.Nil(c.t, c.offer(c.req(1)))
		c.receiveREJ(ibcm.ReasonUnknownID)
	})
}

func TestREQForAConnectedQPEndsBothConnections(t *testing.T) {
	converse(t, func(c *conversation) {
		old := c.accepted()
		req := c.req(1)
		req.QPN = peerQPN
		assert.Nil(c.t, c.offer(req))
		c.receiveREJ(ibcm.ReasonStale)
		c.receive(mad.DREQ)
		assert.ErrorIs(c.t, c.expect(old, "DREQ_SENT", ibcm.Interrupted).Cause, errs.Disconnected)

		req.LocalID++
		assert.NotNil(c.t, c.offer(req), "the QP is free before the DREP")
		c.send(to(old, mad.DREP))
	})
}

func TestREQForAWaitingQPRejectsBothRequests(t *testing.T) {
	converse(t, func(c *conversation) {
		old := c.requested()
		req := c.req(1)
		req.QPN = peerQPN
		assert.Nil(c.t, c.offer(req))
		assert.EqualValues(c.t, peerID+1, c.receiveREJ(ibcm.ReasonStale).RemoteID)
		assert.EqualValues(c.t, peerID, c.receiveREJ(ibcm.ReasonStale).RemoteID)
		c.expect(old, "IDLE", ibcm.Rejected)
	})
}

func TestFullBacklogDropsRequestsUntilThereIsRoom(t *testing.T) {
	converse(t, func(c *conversation) {
		c.listen(qp.RC, 2)
		taken, dropped := c.offer(c.req(0)), c.offer(c.req(1))
		assert.Nil(c.t, c.offer(c.req(2)))
		assert.Equal(c.t, 1, c.counter("drop_backlog"))
		c.silence(time.Second)

		c.do(taken.LeaveBacklog)
		require.NotNil(c.t, c.offer(c.req(2)))
		c.do(dropped.Drop)
		c.expect(dropped, "IDLE", ibcm.Closed)
		require.NotNil(c.t, c.offer(c.req(1)), "it is new when it comes again")

		c.do(func() { c.listener.Close(errs.Closed) })
		assert.EqualValues(c.t, peerID+2, c.receiveREJ(ibcm.ReasonNoListener).RemoteID)
		assert.EqualValues(c.t, peerID+1, c.receiveREJ(ibcm.ReasonNoListener).RemoteID)
		c.expect(taken, "REQ_RCVD")
		assert.Nil(c.t, c.offer(c.req(3)))
		c.receiveREJ(ibcm.ReasonNoListener)
	})
}

func TestAnswerToAResolutionIsRepeatedForEachCopy(t *testing.T) {
	converse(t, func(c *conversation) {
		c.listen(qp.UD, 1)
		assert.Nil(c.t, c.offer(c.req(1)), "datagrams have ports of their own")
		c.receiveREJ(ibcm.ReasonNoListener)

		req := c.req(0)
		req.Kind, req.ServiceID = mad.SIDRReq, mad.SpaceUDP.ServiceID(port)
		e := c.offer(req)
		c.do(func() { e.Answer(ownQPN, 9, nil) })
		rep := c.receive(mad.SIDRRep)
		assert.Equal(c.t, []uint32{peerID, ownQPN, 9}, []uint32{rep.RemoteID, rep.QPN, rep.QKey})
		c.expect(e, "IDLE", ibcm.Closed)

		assert.Nil(c.t, c.offer(req))
		assert.Equal(c.t, rep, c.receive(mad.SIDRRep))
	})
}

func TestRepeatedREPDrawsOneSignOfLife(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.accepted()
		c.do(e.RepeatREP)
		assert.Equal(c.t, "welcome", string(c.receive(mad.REP).Data[:7]))
		c.send(to(e, mad.RTU))
		c.send(to(e, mad.RTU))
		c.expect(e, "ESTABLISHED", ibcm.Established)

		c.do(func() { e.PresumeDead(errs.TimedOut) })
		c.receive(mad.DREQ)
		c.expect(e, "TIMEWAIT", ibcm.TimedOut)
	})
}
