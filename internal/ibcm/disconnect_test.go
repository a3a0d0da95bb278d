package ibcm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
)

func TestDisconnectEndsInTimewait(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.connected()
		c.do(e.Disconnect)
		dreq := c.receive(mad.DREQ)
		assert.EqualValues(c.t, peerQPN, dreq.QPN)
		c.do(e.Disconnect)
		assert.Equal(c.t, dreq, c.receiveAfter(100*ms, mad.DREQ))

		c.send(to(e, mad.DREP))
		assert.NoError(c.t, c.expect(e, "TIMEWAIT", ibcm.Closed).Unanswered)
		c.send(to(e, mad.DREP))
		c.send(rejection(e, ibcm.ReasonConsumer))
		c.silence(512*ms - 1)
		c.expect(e, "TIMEWAIT")
		time.Sleep(time.Nanosecond)
		c.expect(e, "IDLE")
	})
}

func TestDREQIsAnsweredWhenTheCallerSaysAndEverAfter(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.connected()
		dreq := to(e, mad.DREQ)
		dreq.QPN++
		c.send(dreq)
		c.expect(e, "ESTABLISHED")

		dreq.QPN--
		c.send(dreq)
		c.send(dreq)
		c.silence(2 * timeout)
		assert.ErrorIs(c.t, c.expect(e, "DREQ_RCVD", ibcm.Disconnected).Cause, errs.Disconnected)
		c.do(e.Disconnect)
		drep := c.receive(mad.DREP)
		assert.Equal(c.t, dreq.TID, drep.TID)
		c.expect(e, "TIMEWAIT", ibcm.Closed)

		for _, state := range []string{"TIMEWAIT", "IDLE"} {
			c.expect(e, state)
			c.send(dreq)
			assert.Equal(c.t, drep, c.receive(mad.DREP))
			c.silence(time.Second)
		}
	})
}

func TestDREQsCross(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.connected()
		c.do(e.Disconnect)
		c.receive(mad.DREQ)
		c.send(to(e, mad.DREQ))
		c.receive(mad.DREP)
		c.expect(e, "TIMEWAIT", ibcm.Disconnected, ibcm.Closed)
	})
}

func TestUnansweredDREQIsRepeatedUntilTheTimeout(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.connected()
		c.do(e.Disconnect)
		c.receive(mad.DREQ)
		c.receiveRepeats(mad.DREQ)
		assert.ErrorIs(c.t, c.expect(e, "TIMEWAIT", ibcm.TimedOut).Unanswered, errs.TimedOut)
	})
}

func TestDisconnectWaitsForTheRTU(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.requested()
		c.accept(e)
		c.do(e.Disconnect)
		c.receiveAfter(100*ms, mad.REP)
		c.send(to(e, mad.RTU))
		c.receive(mad.DREQ)
		c.send(to(e, mad.DREP))
		c.expect(e, "TIMEWAIT", ibcm.Closed)
	})
}

func TestDelayedDREQGoesBeforeTheQPsNextREQ(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.connected()
		c.do(func() { e.DisconnectAfter(5 * ms) })
		c.receiveAfter(5*ms, mad.DREQ)
		c.send(to(e, mad.DREP))

		e = c.connected()
		next := c.newEnd()
		c.do(func() { e.DisconnectAfter(5 * ms) })
		c.do(func() { next.Connect(mad.Message{QPN: ownQPN}, timeout) })
		c.receive(mad.DREQ)
		next.number = c.receive(mad.REQ).LocalID
		c.send(to(e, mad.DREP))
		c.send(rejection(next, ibcm.ReasonConsumer))
	})
}

func TestREJEndsAnEstablishedConnection(t *testing.T) {
	converse(t, func(c *conversation) {
		e := c.connected()
		c.send(rejection(e, ibcm.ReasonTimeout)) // the server has not seen the RTU
		c.expect(e, "TIMEWAIT", ibcm.Rejected)
	})
}

func TestStopWaitsForTheDREPOrForASecond(t *testing.T) {
	for _, answers := range []bool{true, false} {
		converse(t, func(c *conversation) {
			e := c.connected()
			start, stopped := time.Now(), make(chan time.Duration)
			go func() {
				c.manager.Stop(errs.Closed)
				stopped <- time.Since(start)
			}()
			c.receive(mad.DREQ)
			c.receiveAfter(100*ms, mad.DREQ)
			if answers {
				c.send(to(e, mad.DREP))
				assert.Equal(c.t, 100*ms, <-stopped)
			} else {
				for range 7 {
					c.receiveAfter(125*ms, mad.DREQ)
				}
				assert.Equal(c.t, time.Second, <-stopped)
			}
			assert.Equal(c.t, ibcm.Interrupted, e.events[0].Kind)
			assert.ErrorIs(c.t, c.manager.Do(nil), errs.Closed)
		})
	}
}
