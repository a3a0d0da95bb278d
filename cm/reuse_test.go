package cm_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// A QP serves one connection after another, and what is left of each must not harm the next.

func TestReconnectAtOnce(t *testing.T) {
	for _, how := range []string{"reset", "failure"} {
		t.Run(how, func(t *testing.T) {
			virtually(t, rc, func(t *testing.T, l *lab) {
				c, _ := l.connect(nil, nil)
				if how != "reset" {
					bad := l.client.WR(1, verbs.OpWrite, 8, l.server)
					bad.RKey = bad.RKey.Next()
					l.client.Post(bad)
					l.client.Expect(1, verbs.StatusRemoteAccess)
					<-c.Context().Done()
				}
				reset(t, l.client.QP)
				l.server = l.server.Sibling()
				l.connect(nil, nil)
				assert.Zero(t, counter(t, l.server, "cm_sent_rej"))
			})
		})
	}
}

func TestServerReusesItsQPAtOnce(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		l.connect(nil, nil)
		d := l.dial(t.Context(), l.client.Sibling().QP, nil)
		r := l.next()
		reset(t, l.server.QP)
		must(r.Accept(l.server.QP, nil))
		assert.NoError(t, (<-d).err)
	})
}

func TestLateCopyOfAnEarlierRequest(t *testing.T) {
	for _, how := range []string{"no listener", "withdrawn"} {
		t.Run(how, func(t *testing.T) {
			virtually(t, rc, func(t *testing.T, l *lab) {
				l.Faults.Add(fault.Rule{Match: fault.Match{Kind: fault.REQ}, Count: 1, Do: fault.Delay(300 * time.Millisecond)})
				addr := l.listener.Addr()
				if how == "no listener" {
					require.NoError(t, l.listener.Close())
					requireRejected(t, (<-l.dial(t.Context(), l.client.QP, nil)).err, cm.ReasonNoListener)
					l.listener = l.listen(l.server.Dev, addr.Port, nil)
				} else {
					ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
					defer cancel()
					require.Error(t, (<-l.dial(ctx, l.client.QP, nil)).err)
				}
				c, s := l.connect(nil, nil)
				l.exchange()
				time.Sleep(time.Second)
				assert.NoError(t, context.Cause(c.Context()))
				assert.NoError(t, context.Cause(s.Context()))
			})
		})
	}
}

func TestOldPacketIsNoRTU(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		c, _ := l.connect(nil, nil)
		l.Faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Write}, Count: 1, Do: fault.Delay(50 * time.Millisecond)})
		l.client.Post(l.client.WR(1, verbs.OpWrite, 8, l.server))
		l.client.Done(1)
		require.NoError(t, c.Disconnect(t.Context()))
		reset(t, l.client.QP, l.server.QP)
		l.lose(fault.REP, 1)
		d := l.dial(t.Context(), l.client.QP, nil)
		s := must(l.next().Accept(l.server.QP, nil))
		assert.NoError(t, s.Established(t.Context()))
		assert.NoError(t, (<-d).err)
	})
}
