package cm_test

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// A stranger plays another implementation's CM against the lab's server.
type stranger struct {
	*verbstest.Peer
	l *lab
}

func (l *lab) stranger() stranger {
	return stranger{l.NewPeer(verbs.Endpoint{Addr: l.server.Dev.Addr(), QPN: mad.QPN}), l}
}

func datagram(b []byte) wire.Packet {
	return wire.Packet{Op: wire.SendOnly.On(wire.UD), QKey: mad.QKey, SrcQP: mad.QPN, ReplyToPort: true, Payload: b}
}

func encode(m mad.Message) []byte {
	var b [mad.Size]byte
	m.Encode(&b)
	return b[:]
}

func (s stranger) sendMAD(m mad.Message) { s.Send(datagram(encode(m))) }

func (s stranger) receiveMAD(kind mad.Kind) (m mad.Message) {
	s.l.t.Helper()
	require.NoError(s.l.t, m.Parse(s.Next().Payload))
	require.Equal(s.l.t, kind, m.Kind)
	return m
}

// req returns a request as Linux makes them.
func (s stranger) req(id uint32) mad.Message {
	self, to := s.Endpoint().Addr.Addr(), s.l.listener.Addr()
	return mad.Message{
		Kind: mad.REQ, TID: 77, LocalID: id, ServiceID: mad.SpaceTCP.ServiceID(to.Port), QPN: uint32(s.QPN), PSN: 0x123456,
		RetryCount: 5, AckTimeout: 17, MTU: 3, LocalGID: self, RemoteGID: to.Device.Addr(),
		Data: mad.Address{Src: netip.AddrPortFrom(self, 999), Dst: to.Device.Addr()}.Append(nil),
	}
}

func (s stranger) connect(params *cm.Params) (c *cm.Conn, rep mad.Message) {
	s.sendMAD(s.req(5))
	c = must(s.l.next().Accept(s.l.server.QP, params))
	rep = s.receiveMAD(mad.REP)
	s.sendMAD(mad.Message{Kind: mad.RTU, LocalID: 5, RemoteID: rep.LocalID})
	require.NoError(s.l.t, c.Established(s.l.t.Context()))
	return c, rep
}

func TestPassiveSideOnTheWire(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		s := l.stranger()
		c, rep := s.connect(&cm.Params{KeepAlive: -1})
		assert.Equal(t, uint16(999), c.RemoteAddr().Port)
		assert.Equal(t, []uint64{77, 5, 0}, []uint64{rep.TID, uint64(rep.RemoteID), uint64(rep.MTU)}, "no extension unless asked")
		attr := must(l.server.QP.Query())
		assert.Equal(t, []verbs.PSN{0x123456, verbs.PSN(rep.PSN)}, []verbs.PSN{attr.SendPSN, attr.RecvPSN}, "each names what it receives")
		assert.Equal(t, []int{1024, 5, 0}, []int{int(attr.PathMTU), int(attr.RetryCount), int(attr.RNRRetry)})

		dreq := mad.Message{Kind: mad.DREQ, TID: 88, LocalID: 5, RemoteID: rep.LocalID, QPN: rep.QPN + 1}
		s.sendMAD(s.req(5))
		s.sendMAD(dreq)
		s.ExpectSilence("a duplicate REQ, and a DREQ for another QP", time.Minute)
		require.NoError(t, c.Context().Err())
		dreq.QPN = rep.QPN
		for counter(t, l.server, "cm_rcvd_dreq") < 4 {
			s.sendMAD(dreq) // when established, in timewait, and when forgotten
			drep := s.receiveMAD(mad.DREP)
			assert.Equal(t, []uint64{88, uint64(rep.LocalID), 5}, []uint64{drep.TID, uint64(drep.LocalID), uint64(drep.RemoteID)})
			time.Sleep(400 * time.Millisecond)
		}
		assert.Equal(t, 1, counter(t, l.server, "cm_timewait_exits"))
	})
}

// Until it has executed a request, rxe acknowledges a duplicate with PSN 0xffffff.
func TestAnyAcknowledgementAnswersAProbe(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		s := l.stranger()
		c, rep := s.connect(&cm.Params{KeepAlive: time.Second, Timeout: time.Second})
		for _, psn := range []uint32{0x123455, 0x123456, 0x500000, 0xffffff} {
			start := time.Now()
			s.Expect("an empty duplicate", wire.Packet{Op: wire.WriteOnly, PSN: wire.NewPSN(0x123455), AckReq: true})
			assert.GreaterOrEqual(t, time.Since(start), time.Second, "the last was answered")
			s.Send(wire.Packet{Op: wire.Ack, DestQP: rep.QPN, PSN: wire.NewPSN(psn), Syndrome: wire.PlainACK})
		}
		assert.NoError(t, c.Context().Err())
	})
}

func TestBadRequestsAreRejected(t *testing.T) {
	opts := rc
	opts.Limits.MaxMTU = verbs.MTU2048
	virtually(t, opts, func(t *testing.T, l *lab) {
		s := l.stranger()
		for i, c := range []struct {
			want  cm.Reason
			spoil func(*mad.Message)
		}{
			{cm.ReasonNoListener, func(m *mad.Message) { m.ServiceID++ }},
			{cm.ReasonNoListener, func(m *mad.Message) { m.ServiceID |= 1 << 60 }},
			{cm.ReasonUnsupported, func(m *mad.Message) { m.Data[1] = 0x50 }},
			{cm.ReasonTransport, func(m *mad.Message) { m.Transport = 2 }},
			{cm.ReasonGID, func(m *mad.Message) { m.LocalGID = l.client.Dev.Addr().Addr() }},
			{cm.ReasonGID, func(m *mad.Message) { m.RemoteGID = netip.IPv6Loopback() }},
			{cm.ReasonMTU, func(m *mad.Message) { m.MTU = 0 }},
			{cm.ReasonMTU, func(m *mad.Message) { m.MTU = 5 }},
			{cm.ReasonMTU, func(m *mad.Message) { m.MTU, m.AnyMTU = 15, 1 }},
		} {
			m := s.req(uint32(i + 1))
			c.spoil(&m)
			s.sendMAD(m)
			rej := s.receiveMAD(mad.REJ)
			assert.Equal(t, []uint32{uint32(c.want), 0, m.LocalID}, []uint32{uint32(rej.Reason), rej.LocalID, rej.RemoteID}, i)
		}
		assert.Zero(t, counter(t, l.server, "cm_ids_opened"))
	})
}

func TestBadMADsAreCountedAndHarmless(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		var seen []mad.Message
		l.Faults.Add(fault.Rule{Match: fault.Match{Kind: fault.CM, Func: func(_ wire.Flow, p wire.Packet) bool {
			var m mad.Message
			_ = m.Parse(p.Payload)
			seen = append(seen, m)
			return true
		}}})
		_, server := l.connect(nil, nil)
		s, req, rep := l.stranger(), seen[0], seen[1]
		spoiled := func(at int, v byte) wire.Packet {
			b := encode(s.req(1))
			b[at] = v
			return datagram(b)
		}
		forged := func(kind mad.Kind) wire.Packet {
			return datagram(encode(mad.Message{Kind: kind, LocalID: req.LocalID, RemoteID: rep.LocalID, QPN: rep.QPN}))
		}
		wrongKey, noQP := datagram(encode(s.req(1))), s.req(1)
		wrongKey.QKey, noQP.QPN = 1, 1
		for name, packets := range map[string][]wire.Packet{
			"drop_mad_malformed":   {datagram(nil), datagram(make([]byte, 252)), datagram(make([]byte, 260)), datagram(encode(noQP))},
			"drop_mad_unsupported": {spoiled(0, 2), spoiled(1, 3), spoiled(2, 1), spoiled(3, 0x81), spoiled(17, 0x19), spoiled(17, 0x1a)},
			"drop_mad_unexpected":  {forged(mad.MRA), forged(mad.REJ), forged(mad.RTU), forged(mad.DREP), forged(mad.SIDRRep)},
			"drop_qkey":            {wrongKey},
			"drop_qp_type":         {{Op: wire.SendOnly}},
			"cm_sent_drep":         {forged(mad.DREQ)}, // as for any unknown connection
		} {
			s.Send(packets...)
			assert.Equal(t, len(packets), counter(t, l.server, name), name)
		}

		random := rand.New(rand.NewPCG(l.Seed(), 0))
		for range 20000 {
			m := s.req(random.Uint32N(50))
			m.Kind, m.RemoteID, m.QPN = mad.REQ+mad.Kind(random.IntN(mad.Kinds)), rep.LocalID+random.Uint32N(50), random.Uint32N(50)
			b := encode(m)
			b[random.IntN(len(b))] ^= 1 << random.IntN(8)
			s.Send(datagram(b))
		}
		assert.NoError(t, server.Context().Err())
		l.exchange()
	})
}

// Linux finds the connection of a REJ with reason 4 by the GUID in it, and only
// once it has had a REP.
func TestRequestWhoseREPsAreLost(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		s := l.stranger()
		s.sendMAD(s.req(5))
		l.lose(fault.REP, 0)
		require.ErrorIs(t, must(l.next().Accept(l.server.QP, nil)).Established(t.Context()), cm.ErrTimeout)
		first := s.receiveMAD(mad.REJ)
		assert.Equal(t, []int{4, 8}, []int{int(first.Reason), int(first.InfoLength)})
		s.sendMAD(s.req(5))
		assert.EqualValues(t, cm.ReasonUnknownID, s.receiveMAD(mad.REJ).Reason)
	})
}
