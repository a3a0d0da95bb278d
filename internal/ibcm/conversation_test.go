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
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

const (
	port    = 7471
	timeout = 20 * time.Second
	ms      = time.Millisecond

	ownQPN, peerQPN = 0x11, 0x22
	peerID, peerTID = 5, 77
)

// A conversation is between one device's manager and the test, which plays both the manager's
// caller and its peer, in virtual time.
type conversation struct {
	t       *testing.T
	net     *verbstest.Net
	dev     *verbs.Device
	manager *ibcm.Manager
	peer    *verbstest.Peer

	listener *ibcm.Listener
	requests []*end // those that the listener has been given
}

// An end is an ID, with the events that the test has yet to expect.
type end struct {
	*ibcm.ID
	events []ibcm.Event
	number uint32 // its ID on the wire, once the peer has seen that
}

func (e *end) onEvent(event ibcm.Event) { e.events = append(e.events, event) }

// converse runs a test, and then checks that the manager has no more to send, and frees every ID.
func converse(t *testing.T, test func(*conversation)) {
	synctest.Test(t, func(t *testing.T) {
		net := verbstest.NewNet(t, &verbstest.Config{Timeout: time.Hour})
		dev := net.NewEnd().Dev
		c := &conversation{t: t, net: net, dev: dev, manager: dev.ConnectionManager()}
		c.peer = net.NewPeer(verbs.Endpoint{Addr: dev.Addr(), QPN: mad.QPN})
		test(c)
		c.silence(time.Hour)
		assert.Equal(t, c.counter("cm_ids_opened"), c.counter("cm_ids_closed"), "IDs are left")
	})
}

func (c *conversation) counter(name string) int { return int(c.dev.Counters()[name]) }

// do makes a call of the manager's.
func (c *conversation) do(f func()) {
	c.t.Helper()
	require.NoError(c.t, c.manager.Do(func() error {
		f()
		return nil
	}))
}

// send sends the peer's message.
func (c *conversation) send(m mad.Message) {
	var b [mad.Size]byte
	m.Encode(&b)
	c.peer.Send(wire.Packet{Op: wire.SendOnly.On(wire.UD), QKey: mad.QKey, SrcQP: mad.QPN, Payload: b[:]})
	synctest.Wait()
}

// receive returns the message that reaches the peer without delay.
func (c *conversation) receive(kind mad.Kind) mad.Message {
	c.t.Helper()
	return c.receiveAfter(0, kind)
}

func (c *conversation) receiveAfter(delay time.Duration, kind mad.Kind) (m mad.Message) {
	c.t.Helper()
	start := time.Now()
	require.NoError(c.t, m.Parse(c.peer.Next().Payload))
	require.Equal(c.t, kind.String(), m.Kind.String())
	require.Equal(c.t, delay, time.Since(start), "the wait for %v", kind)
	return m
}

func (c *conversation) receiveREJ(reason ibcm.Reason) mad.Message {
	c.t.Helper()
	rej := c.receive(mad.REJ)
	require.Equal(c.t, reason, ibcm.Reason(rej.Reason))
	return rej
}

// receiveRepeats takes the copies of a message that has just been sent and is never answered, and
// returns at its timeout.
func (c *conversation) receiveRepeats(kind mad.Kind) {
	c.t.Helper()
	deadline := time.Now().Add(timeout)
	for delay := 100 * ms; delay < time.Until(deadline); delay = min(2*delay, 2*time.Second) {
		c.receiveAfter(delay, kind)
	}
	c.silence(time.Until(deadline) - 1)
	time.Sleep(time.Nanosecond)
	synctest.Wait()
}

func (c *conversation) silence(d time.Duration) {
	c.t.Helper()
	c.peer.ExpectSilence("nothing is due", d)
}

// expect checks the state of e, and its events since the last call. It returns the newest.
func (c *conversation) expect(e *end, state string, want ...ibcm.EventKind) (newest ibcm.Event) {
	c.t.Helper()
	var got []ibcm.EventKind
	var now string
	synctest.Wait()
	c.do(func() {
		for _, event := range e.events {
			got, newest = append(got, event.Kind), event
		}
		now, e.events = e.State(), nil
	})
	require.Equal(c.t, state, now)
	require.Equal(c.t, want, got)
	return newest
}

// to returns a message from the peer's end of e's connection.
func to(e *end, kind mad.Kind) mad.Message {
	m := mad.Message{Kind: kind, TID: peerTID, LocalID: peerID, RemoteID: e.number, QPN: peerQPN}
	if kind == mad.DREQ {
		m.QPN = ownQPN
	}
	return m
}

func rejection(e *end, reason ibcm.Reason) mad.Message {
	rej := to(e, mad.REJ)
	rej.Reason = uint16(reason)
	return rej
}

func (c *conversation) newEnd() *end {
	e := new(end)
	var err error
	c.do(func() {
		e.ID, err = c.manager.NewID(netip.AddrPort{}, ibcm.Addr{Device: c.peer.Endpoint().Addr, Port: port}, e.onEvent)
	})
	require.NoError(c.t, err)
	return e
}

// connect returns a client, and the REQ that it has sent.
func (c *conversation) connect() (*end, mad.Message) {
	c.t.Helper()
	e := c.newEnd()
	c.do(func() { e.Connect(mad.Message{QPN: ownQPN, MTU: 3, Data: []byte("hello")}, timeout) })
	req := c.receive(mad.REQ)
	e.number = req.LocalID
	return e, req
}

// connected returns a client whose connection is established.
func (c *conversation) connected() *end {
	c.t.Helper()
	e, _ := c.connect()
	c.send(to(e, mad.REP))
	c.do(e.SendRTU)
	c.receive(mad.RTU)
	c.expect(e, "ESTABLISHED", ibcm.Replied, ibcm.Established)
	return e
}

// hangUp has the peer end a connection that the test has no more use for.
func (c *conversation) hangUp(e *end) {
	c.t.Helper()
	c.send(to(e, mad.DREQ))
	c.do(e.Disconnect)
	c.receive(mad.DREP)
	c.expect(e, "TIMEWAIT", ibcm.Disconnected, ibcm.Closed)
}

func (c *conversation) listen(typ qp.Type, backlog int) {
	c.listener = &ibcm.Listener{Port: port, Type: typ, Backlog: backlog, OnClose: func(error) {}}
	c.listener.OnRequest = func(id *ibcm.ID) func(ibcm.Event) {
		e := &end{ID: id}
		c.requests = append(c.requests, e)
		return e.onEvent
	}
	var err error
	c.do(func() { err = c.manager.Listen(c.listener) })
	require.NoError(c.t, err)
}

// req returns the peer's REQ for its n-th connection, from 0.
func (c *conversation) req(n uint32) mad.Message {
	from, dest := c.peer.Endpoint().Addr.Addr(), c.dev.Addr().Addr()
	return mad.Message{
		Kind: mad.REQ, TID: peerTID, LocalID: peerID + n, QPN: peerQPN + n, MTU: 3,
		ServiceID: mad.SpaceTCP.ServiceID(port), LocalGID: from, RemoteGID: dest,
		Data: append(mad.Address{Src: netip.AddrPortFrom(from, 999), Dst: dest}.Append(nil), "hello"...),
	}
}

// offer sends a request, and returns the ID that the listener is given for it, or nil.
func (c *conversation) offer(req mad.Message) (e *end) {
	c.send(req)
	c.do(func() {
		if len(c.requests) > 0 {
			e, c.requests = c.requests[0], c.requests[1:]
		}
	})
	return e
}

// requested returns a server that has the peer's first REQ.
func (c *conversation) requested() *end {
	c.t.Helper()
	c.listen(qp.RC, 8)
	e := c.offer(c.req(0))
	require.NotNil(c.t, e)
	return e
}

// accept returns the REP that e sends.
func (c *conversation) accept(e *end) mad.Message {
	c.t.Helper()
	c.do(func() { e.Accept(mad.Message{QPN: ownQPN, Data: []byte("welcome")}, timeout) })
	rep := c.receive(mad.REP)
	e.number = rep.LocalID
	return rep
}

// accepted returns a server whose connection is established.
func (c *conversation) accepted() *end {
	c.t.Helper()
	e := c.requested()
	c.accept(e)
	c.send(to(e, mad.RTU))
	c.expect(e, "ESTABLISHED", ibcm.Established)
	return e
}
