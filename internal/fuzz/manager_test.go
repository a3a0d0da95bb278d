package fuzz

import (
	"context"
	"net/netip"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// What the program and the peer do with the connection manager.

type manager struct {
	listeners [len(listenerTypes)]*cm.Listener // on ports 1, 2 and 3
	requests  []incoming
	conns     []*cm.Conn
	cancels   []context.CancelFunc // of calls of Connect and Resolve
	calling   int                  // those that have not returned
	outcomes  chan *cm.Conn        // nil for a call that gave no connection

	lastPeerID uint32
	said       []mad.Message // by the peer
	told       []mad.Message // by the device
}

var listenerTypes = [...]verbs.QPType{verbs.RC, verbs.UC, verbs.UD}

type incoming struct {
	*cm.Request
	qpType verbs.QPType
}

func (w *world) openManager() {
	w.outcomes = make(chan *cm.Conn, mostSteps)
	for i := range w.listeners {
		w.listen(i)
	}
}

func (w *world) listen(i int) {
	w.listeners[i] = must(cm.Listen(w.dev, uint16(1+i), &cm.ListenConfig{Type: listenerTypes[i], Backlog: 2}))
}

func (w *world) closeManager() {
	for _, cancel := range w.cancels {
		cancel()
	}
	for _, l := range w.listeners {
		require.NoError(w.t, l.Close())
	}
	w.settle()
	require.Zero(w.t, w.calling, "a call outlasts its context")
}

func (w *world) takeOutcomes() {
	for ; len(w.outcomes) > 0; w.calling-- {
		if c := <-w.outcomes; c != nil {
			w.reached["connected"]++
			w.conns = append(w.conns, c)
		}
	}
}

func (w *world) someParams(typ verbs.QPType) *cm.Params {
	p := &cm.Params{Timeout: oneOf(w.dice, 0, 20*time.Millisecond, time.Second), RNRLimit: w.IntN(3) - 1, ResponderResources: oneOf(w.dice, 0, 0, 0, -1)}
	if typ != verbs.UD {
		p.KeepAlive = oneOf(w.dice, 0, 0, 10*time.Millisecond, time.Second)
	}
	return p
}

// freeQP returns a QP for the connection manager, which nearly always can use it.
func (w *world) freeQP(typ verbs.QPType) *queuePair {
	q := mostly(w.dice, w.qps, func(q *queuePair) bool { return q.Config().Type == typ })
	if !w.oneIn(12) {
		w.reset(q)
		if w.oneIn(2) {
			require.NoError(w.t, q.Init())
			w.postReceivesTo(q, 3)
		}
	}
	return q
}

func (w *world) answerRequest() {
	for i, l := range w.listeners {
		if r, err := l.Next(expired); err == nil {
			w.requests = append(w.requests, incoming{r, listenerTypes[i]})
		}
	}
	if len(w.requests) == 0 {
		return
	}
	r := oneOf(w.dice, newest(w.requests, 2)...)
	if !w.oneIn(5) { // else it is answered again later
		w.requests = w.requests[:len(w.requests)-1]
	}
	var err error
	r.PeerParams()
	switch {
	case w.oneIn(6):
		err = r.Reject([]byte("no"))
	case r.qpType == verbs.UD:
		err = r.Answer(w.freeQP(r.qpType).QP, nil)
	default:
		var c *cm.Conn
		c, err = r.Accept(w.freeQP(r.qpType).QP, w.someParams(r.qpType))
		if err == nil {
			w.reached["accepted"]++
			w.conns = append(w.conns, c)
		}
	}
	w.note("  the request of %v is answered: %v", r.RemoteAddr(), err)
}

func (w *world) connect() {
	typ := oneOf(w.dice, verbs.RC, verbs.RC, verbs.RC, verbs.UC, verbs.UD)
	q, params, to := w.freeQP(typ), w.someParams(typ), cm.Addr{Device: w.peer.addr, Port: 9}
	ctx, cancel := context.WithCancel(w.t.Context())
	w.cancels = append(w.cancels, cancel)
	w.calling++
	go func() {
		var c *cm.Conn
		if typ == verbs.UD {
			_, _, _ = cm.Resolve(ctx, q.QP, to, params) // any outcome will do
		} else {
			c, _ = cm.Connect(ctx, q.QP, to, params)
		}
		w.outcomes <- c
	}()
}

func (w *world) hangUp() {
	switch {
	case w.oneIn(5):
		i := w.IntN(len(w.listeners))
		require.NoError(w.t, w.listeners[i].Close())
		w.listen(i)
	case len(w.cancels) > 0 && w.oneIn(4):
		w.cancels[len(w.cancels)-1]()
	case len(w.conns) > 0:
		require.NoError(w.t, oneOf(w.dice, newest(w.conns, 2)...).Close())
	}
}

func isMAD(p *wire.Packet) bool { return mad.KindIn(p) != 0 }

func (w *world) recordMAD(h *host, p *wire.Packet) {
	var m mad.Message
	require.NoError(w.t, m.Parse(p.Payload))
	w.note("    %v", &m)
	if last := newest(w.told, 1); h == w.peer && (len(last) == 0 || last[0].Kind != m.Kind || last[0].TID != m.TID) {
		w.told = append(w.told, m)
	}
}

// peerMessage returns one with good values in the fields of every kind.
func (w *world) peerMessage(kind mad.Kind) mad.Message {
	m := mad.Message{
		Kind: kind, TID: w.Uint64(), QPN: uint32(oneOf(w.dice, 0x200, 0x300+w.IntN(1000), 0x300+w.IntN(1000))), QKey: qkey, PSN: uint32(w.somePSN()),
		InitiatorDepth: oneOf[uint8](w.dice, 0, 1, 4, 255), ResponderResources: oneOf[uint8](w.dice, 0, 1, 4, 255),
		RetryCount: uint8(w.IntN(8)), RNRRetry: uint8(w.IntN(8)), AckTimeout: uint8(w.IntN(32)),
		PKey: wire.DefaultPKey, LocalGID: w.peer.addr.Addr(), RemoteGID: w.dev.Addr().Addr(), AnyMTU: oneOf[uint8](w.dice, 0, 1, 1),
	}
	m.SetMTU(oneOf(w.dice, 256, 256, 1024, 4096))
	return m
}

func (w *world) peerCalls() {
	i := oneOf(w.dice, 0, 0, 0, 1, 2)
	m := w.peerMessage([]mad.Kind{mad.REQ, mad.REQ, mad.SIDRReq}[i])
	w.lastPeerID++
	m.LocalID, m.ServiceID = w.lastPeerID, []mad.Space{mad.SpaceTCP, mad.SpaceIB, mad.SpaceUDP}[i].ServiceID(uint16(1+i))
	m.Data = mad.Address{Src: netip.AddrPortFrom(m.LocalGID, 7), Dst: m.RemoteGID}.Append(nil)
	if listenerTypes[i] == verbs.UC {
		m.Transport = mad.TransportUC
	}
	w.sendMAD(m)
	if w.oneIn(2) {
		w.settle()
		w.answerRequest()
	}
}

// sequels is what a peer may well send after each kind.
var sequels = map[mad.Kind][]mad.Kind{
	mad.REQ:     {mad.REP, mad.REP, mad.REP, mad.REP, mad.MRA, mad.REJ},
	mad.MRA:     {mad.REJ},
	mad.REP:     {mad.RTU, mad.RTU, mad.RTU, mad.MRA, mad.REJ, mad.DREQ},
	mad.RTU:     {mad.DREQ, mad.REP},
	mad.DREQ:    {mad.DREP, mad.DREP, mad.DREQ},
	mad.DREP:    {mad.DREQ},
	mad.SIDRReq: {mad.SIDRRep},
}

func (w *world) peerSendsMAD() {
	if len(w.said) > 0 && w.oneIn(5) {
		m := oneOf(w.dice, newest(w.said, 4)...)
		if m.Kind == mad.REQ && w.oneIn(3) { // it gives up
			m.Kind, m.Data = mad.REJ, nil
		}
		w.sendMAD(m)
		return
	}
	if len(w.told) == 0 {
		return
	}
	told := oneOf(w.dice, newest(w.told, oneOf(w.dice, 1, 1, 2, 6))...)
	kind := mad.REQ + mad.Kind(w.IntN(mad.Kinds))
	if next := sequels[told.Kind]; next != nil && !w.oneIn(5) {
		kind = oneOf(w.dice, next...)
	}
	m := w.peerMessage(kind)
	m.TID, m.LocalID, m.RemoteID = told.TID, told.RemoteID, told.LocalID
	if m.LocalID == 0 {
		m.LocalID = ^told.LocalID
	}
	if told.Kind == mad.REP {
		m.Subject = mad.AboutREP
	}
	switch kind {
	case mad.REJ, mad.SIDRRep:
		m.Reason = oneOf(w.dice, 0, 0, 2, uint16(cm.ReasonStale), uint16(cm.ReasonConsumer), uint16(w.Uint32()))
	case mad.DREQ:
		for _, earlier := range w.told {
			if earlier.LocalID == told.LocalID && (earlier.Kind == mad.REQ || earlier.Kind == mad.REP) {
				m.QPN = earlier.QPN
			}
		}
	}
	w.sendMAD(m)
}

func (w *world) sendMAD(m mad.Message) {
	w.said = append(w.said, m)
	if w.oneIn(8) {
		switch w.IntN(4) {
		case 0:
			m.QPN = spoil(w.dice, m.QPN)
		case 1:
			m.MTU, m.Transport, m.Subject = uint8(w.Uint32()), uint8(w.IntN(4)), mad.Subject(w.IntN(4))
		case 2:
			m.LocalID, m.ServiceID = spoil(w.dice, m.LocalID), spoil(w.dice, m.ServiceID)
		case 3:
			m.RemoteID, m.LocalGID = spoil(w.dice, m.RemoteID), w.stranger.addr.Addr()
		}
	}
	w.note("  %v", &m)
	var b [mad.Size]byte
	m.Encode(&b)
	if w.oneIn(8) {
		for range 1 + w.IntN(20) {
			b[w.IntN(len(b))] = byte(w.Uint32())
		}
	}
	p := wire.Packet{
		Op: wire.SendOnly.On(ud), PKey: wire.DefaultPKey, DestQP: mad.QPN, QKey: mad.QKey, SrcQP: mad.QPN, Payload: b[:],
		ReplyToPort: w.peer.addr.Port() != wire.Port,
	}
	if w.oneIn(4) {
		w.transmit([]wire.Packet{p})
	} else {
		w.send(w.peer, nil, p)
	}
}
