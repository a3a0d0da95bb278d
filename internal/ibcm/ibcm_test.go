package ibcm_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// A side is a caller that has no QP, and answers nothing until the test says so.
type side struct {
	t      *testing.T
	dev    *verbs.Device
	id     *ibcm.ID
	events []ibcm.EventKind
}

func (s *side) onEvent(e ibcm.Event) { s.events = append(s.events, e.Kind) }

// do calls f, and waits long enough for any message to be repeated.
func (s *side) do(f func()) {
	require.NoError(s.t, s.dev.ConnectionManager().Do(func() error {
		f()
		return nil
	}))
	time.Sleep(time.Second)
}

func (s *side) expect(state string, want ...ibcm.EventKind) {
	s.t.Helper()
	s.do(func() {
		assert.Equal(s.t, state, s.id.State())
		assert.Equal(s.t, want, s.events)
		s.events = nil
	})
}

// replied returns a client that has its server's REP.
func replied(t *testing.T) (client, server *side) {
	fabric := sim.New(nil)
	open := func(addr string) *side {
		dev, err := verbs.Open(addr, &verbs.Config{Network: fabric})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, dev.Close()) })
		return &side{t: t, dev: dev}
	}
	client, server = open("10.0.0.1"), open("10.0.0.2")
	l := &ibcm.Listener{Port: 7471, Type: qp.RC, Backlog: 1, OnClose: func(error) {}, OnRequest: func(id *ibcm.ID) func(ibcm.Event) {
		server.id = id
		return server.onEvent
	}}
	server.do(func() { require.NoError(t, server.dev.ConnectionManager().Listen(l)) })
	client.do(func() {
		var err error
		client.id, err = client.dev.ConnectionManager().NewID(netip.AddrPort{}, ibcm.Addr{Device: server.dev.Addr(), Port: 7471}, client.onEvent)
		require.NoError(t, err)
		client.id.Connect(mad.Message{QPN: 0x11, MTU: 3}, time.Minute)
	})
	server.do(func() {
		server.events = nil
		server.id.SendMRA()
	})
	server.expect("MRA_REQ_SENT")
	client.expect("MRA_REQ_RCVD")
	server.do(func() { server.id.Accept(mad.Message{QPN: 0x22}, time.Minute) })
	client.expect("REP_RCVD", ibcm.Replied)
	server.expect("REP_SENT")
	return client, server
}

func TestTheCallerSaysWhenToAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := replied(t)
		client.do(client.id.SendRTU)
		client.expect("ESTABLISHED", ibcm.Established)
		server.expect("ESTABLISHED", ibcm.Established)

		client.do(client.id.Disconnect)
		server.expect("DREQ_RCVD", ibcm.Disconnected)
		client.expect("DREQ_SENT")
		server.do(server.id.Disconnect)
		server.expect("IDLE", ibcm.Closed)
		client.expect("IDLE", ibcm.Closed)
	})
}

func TestAReplyCanBeRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := replied(t)
		client.do(func() { client.id.Reject(ibcm.ReasonConsumer, nil, nil) })
		client.expect("IDLE", ibcm.Closed)
		server.expect("IDLE", ibcm.Rejected)
	})
}
