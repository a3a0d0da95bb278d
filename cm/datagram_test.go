package cm_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

type resolved struct {
	dest verbs.Dest
	data []byte
	err  error
}

func (l *lab) resolve(to cm.Addr, data string) <-chan resolved {
	result := make(chan resolved, 1)
	go func() {
		dest, answer, err := cm.Resolve(l.t.Context(), l.client.QP, to, &cm.Params{Data: []byte(data)})
		result <- resolved{dest, answer, err}
	}()
	return result
}

func (l *lab) sendTo(dest verbs.Dest) verbs.WC {
	l.t.Helper()
	l.server.Recv(1, 0, 100)
	l.client.Post(verbs.SendWR{Op: verbs.OpSend, SGL: l.client.SGL(0, 8), To: dest})
	return l.server.Done(1)
}

func TestResolve(t *testing.T) {
	everywhere(t, ud, func(t *testing.T, l *lab) {
		to := l.listener.Addr()
		l.listen(l.server.Dev, to.Port, nil) // connections have ports of their own
		ask, answer := strings.Repeat("q", cm.MaxResolveData), strings.Repeat("a", cm.MaxAnswerData)
		result := l.resolve(to, ask)
		r := l.next()
		assert.Equal(t, cm.Params{Data: []byte(ask)}, r.PeerParams())
		assert.ErrorContains(t, second(r.Accept(l.server.QP, nil)), "call Answer")
		assert.ErrorIs(t, r.Answer(l.server.QP, []byte(answer+"!")), verbs.ErrLimit)
		assert.ErrorIs(t, r.Reject([]byte(answer+"!")), verbs.ErrLimit)
		require.NoError(t, r.Answer(l.server.QP, []byte(answer)))
		got := <-result
		assert.Equal(t, resolved{verbs.Dest{Addr: to.Device, QPN: l.server.QP.QPN(), QKey: cm.QKey}, []byte(answer), nil}, got)
		assert.Equal(t, l.client.QP.Endpoint().Dest(), l.sendTo(got.dest).From)

		result = l.resolve(to, "")
		require.NoError(t, l.next().Reject([]byte("no")))
		assert.Equal(t, padded("no", cm.MaxAnswerData), requireRejected(t, (<-result).err, cm.ReasonConsumer))
		requireRejected(t, (<-l.resolve(cm.Addr{Device: to.Device, Port: 1}, "")).err, cm.ReasonNoListener)
		assert.ErrorIs(t, (<-l.resolve(to, ask+"!")).err, verbs.ErrLimit)
	})
}

func TestJoin(t *testing.T) {
	virtually(t, ud, func(t *testing.T, l *lab) {
		group := netip.MustParseAddrPort("239.1.2.3:0")
		dest := must(cm.Join(l.client.QP, group))
		assert.Equal(t, dest, must(cm.Join(l.server.QP, group)))
		assert.Equal(t, verbs.Dest{Addr: netip.MustParseAddrPort("239.1.2.3:4791"), QPN: verbs.MulticastQPN, QKey: cm.QKey}, dest)
		assert.Equal(t, l.client.QP.QPN(), l.sendTo(dest).From.QPN)
		assert.ErrorContains(t, second(cm.Join(l.client.QP, l.server.Dev.Addr())), "not a multicast address")
		spare := l.client.Sibling().QP
		require.Error(t, second(cm.Join(spare, l.server.Dev.Addr())))
		assert.Equal(t, verbs.StateInit, spare.State())
		require.NoError(t, l.client.QP.Detach(group))
		require.NoError(t, l.server.QP.Detach(group))
	})
}
