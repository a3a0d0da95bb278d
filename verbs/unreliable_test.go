package verbs_test

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

var uc = rig.Options{QP: verbs.QPConfig{Type: verbs.UC, MTU: verbs.MTU1024}}

// barrier returns once b has dealt with all that a sent before.
func barrier(a, b *rig.End) {
	a.T.Helper()
	b.Recv(99)
	a.Post(verbs.SendWR{Op: verbs.OpWriteImm})
	b.Done(99)
}

func TestUCMovesData(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, uc)
		for i, n := range []int{0, 1, 1024, 1025, 40000} {
			for _, op := range []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWriteImm} {
				transfer(t, a, b, op, n, uint64(i)<<8|uint64(op))
			}
		}
		rig.Fill(a.Buf, 1)
		a.Post(a.WR(1, verbs.OpWrite, 5000, b))
		a.Done(1)
		barrier(a, b)
		assert.Equal(t, a.Buf[:5000], b.Buf[:5000])
		assert.Zero(t, b.Counter("sent_pkts"), "there are no ACKs")
	})
}

func TestUCLosesOnlyTheBrokenMessage(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, plain rig.Net) {
		for lost := range 3 {
			net, faults := plain.Faulty(1)
			a, b := rig.NewPair(t, net, uc)
			faults.Add(fault.Rule{Skip: lost, Count: 1, Do: fault.Drop()})
			b.Recv(1, b.MR.SGE(0, 3000))
			second := a.WR(3, verbs.OpSend, 0, b)
			second.SGL = a.SGL(5000, 2500)
			a.Post(a.WR(2, verbs.OpSend, 3000, b), second)
			a.Done(2)
			a.Done(3)
			assert.EqualValues(t, 2500, b.Done(1).ByteLen, "the receive is used again")
			assert.Equal(t, a.Buf[5000:7500], b.Buf[:2500])
			assert.EqualValues(t, 2-lost, b.Counter("drop_sequence"))

			before := slices.Clone(b.Buf)
			faults.Add(fault.Rule{Skip: lost, Count: 1, Do: fault.Drop()})
			a.Post(a.WR(4, verbs.OpWrite, 3000, b))
			barrier(a, b)
			assert.Equal(t, slices.Concat(a.Buf[:1024*lost], before[1024*lost:]), b.Buf, "a WRITE is done up to the loss")
		}
	})
}

func TestUCDropsInSilence(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, uc)
		before := slices.Clone(b.Buf)
		a.Post(a.WR(1, verbs.OpSend, 10, b))
		a.Done(1)
		b.Await("drop_no_receive", 1)

		b.Recv(2)
		badKey, noRight := a.WR(3, verbs.OpWriteImm, 10, b), a.WR(4, verbs.OpWrite, 3000, b)
		badKey.RKey = badKey.RKey.Next()
		noRight.RKey = b.Register(b.Buf, 0).RKey()
		a.Post(badKey, noRight)
		b.Await("drop_sequence", 2)
		require.NoError(t, b.QP.Modify(verbs.QPAttr{}, verbs.AttrAccess))
		a.Post(a.WR(5, verbs.OpWrite, 10, b), a.WR(6, verbs.OpSend, 0, b))
		assert.Equal(t, verbs.OpRecv, b.Done(2).Op)
		assert.EqualValues(t, 3, b.Counter("drop_refused"))
		assert.Equal(t, before, b.Buf)
		assert.Equal(t, verbs.StateRTS, b.QP.State())
		b.NoEvent()
	})
}

func TestUCReceiveAtFault(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		for status, sge := range map[verbs.Status]func(*rig.End) verbs.SGE{
			verbs.StatusLocalLength:     func(e *rig.End) verbs.SGE { return e.MR.SGE(0, 9) },
			verbs.StatusLocalProtection: func(e *rig.End) verbs.SGE { return e.MR.SGE(-1, 10) },
		} {
			a, b := rig.NewPair(t, net, uc)
			b.Recv(1, sge(b))
			a.Post(a.WR(2, verbs.OpSend, 10, b))
			a.Done(2)
			b.Expect(1, status)
			assert.Equal(t, [2]verbs.State{verbs.StateRTS, verbs.StateError}, [2]verbs.State{a.QP.State(), b.QP.State()})
		}
	})
}

func TestOperationThatTheTypeLacks(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, uc)
		for _, op := range []verbs.Op{verbs.OpRead, verbs.OpFetchAdd, verbs.OpSendInv, verbs.OpAtomicWrite} {
			requirePostError(t, a.QP.PostSend(a.WR(0, op, 8, b)), 0, verbs.ErrInvalid)
		}
		assert.ErrorContains(t, newUD(t, net).QP.PostSend(verbs.SendWR{Op: verbs.OpWrite}), "WRITE: UD QPs do not have it")

		o := uc
		o.DeferKeyErrors = true
		a, b = rig.NewPair(t, net, o)
		a.Post(a.WR(1, verbs.OpWrite, 3000, b), a.WR(2, verbs.OpRead, 8, b))
		a.Done(1)
		a.Expect(2, verbs.StatusLocalOperation)
		assert.Equal(t, verbs.StateSQE, a.QP.State())
	})
}

func TestRCPeerOfAnotherType(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewEnd(t, net, rig.Options{}), rig.NewEnd(t, net, uc)
		require.NoError(t, b.QP.Connect(a.QP.Endpoint(), nil))
		attr := a.Attr(b.QP.Endpoint())
		attr.Timeout = 6
		a.Walk(attr, verbs.StateRTS)
		a.Post(a.WR(1, verbs.OpWrite, 1, b))
		assert.ErrorContains(t, a.Expect(1, verbs.StatusRetryExceeded).Err(), "is UC, not RC")
		b.Await("drop_qp_type", 8)
	})
}

const testQKey = 0x11111111

func newUD(t *testing.T, net rig.Net) *rig.End {
	e := rig.NewEnd(t, net, rig.Options{QP: verbs.QPConfig{Type: verbs.UD, QKey: testQKey}})
	require.NoError(t, e.QP.Ready())
	return e
}

func datagram(e *rig.End, id uint64, n int, to verbs.Dest) verbs.SendWR {
	return verbs.SendWR{ID: id, Op: verbs.OpSend, Flags: verbs.SendSignaled, SGL: e.SGL(0, n), To: to}
}

func checkHeader(t *testing.T, h []byte, src, dst netip.Addr, udpPayload int) {
	t.Helper()
	be := binary.BigEndian
	if src.Is6() {
		assert.Equal(t, []int{6, 8 + udpPayload, 17}, []int{int(h[0] >> 4), int(be.Uint16(h[4:])), int(h[6])})
		assert.Equal(t, slices.Concat(src.AsSlice(), dst.AsSlice()), h[8:40])
		return
	}
	assert.Equal(t, make([]byte, 20), h[:20])
	assert.Equal(t, []int{0x45, 28 + udpPayload, 17}, []int{int(h[20]), int(be.Uint16(h[22:])), int(h[29])})
	assert.Equal(t, slices.Concat(src.AsSlice(), dst.AsSlice()), h[32:40])
	sum := 0
	for i := 20; i < 40; i += 2 {
		sum += int(be.Uint16(h[i:]))
	}
	assert.Zero(t, sum%0xffff, "the header checksum")
}

func TestDatagramAndItsReply(t *testing.T) {
	test := func(t *testing.T, a, b *rig.End) {
		ah := must(a.PD.CreateAH(b.Dev.Addr()))
		b.Recv(1, b.MR.SGE(0, 25), b.MR.SGE(25, 5000))
		wr := datagram(a, 2, 4095, verbs.Dest{AH: ah, QPN: b.QP.QPN(), QKey: testQKey})
		wr.Op, wr.Imm = verbs.OpSendImm, 7
		a.Post(wr)
		require.NoError(t, ah.Close())
		a.Done(2)
		wc := b.Done(1)
		assert.Equal(t, verbs.WC{
			ID: 1, Queue: verbs.RecvQueue, Op: verbs.OpRecv, HasImm: true, Imm: 7, ByteLen: 40 + 4095,
			QPN: b.QP.QPN(), From: a.QP.Endpoint().Dest(),
		}, wc)
		assert.Equal(t, a.Buf[:4095], b.Buf[verbs.GRHSize:wc.ByteLen])
		checkHeader(t, b.Buf, a.Dev.Addr().Addr(), b.Dev.Addr().Addr(), 12+8+4+4096+4)

		a.Recv(3, a.MR.SGE(0, 40))
		b.Post(datagram(b, 4, 0, wc.From))
		assert.Equal(t, b.QP.QPN(), a.Done(3).From.QPN)
	}
	rig.Everywhere(t, func(t *testing.T, net rig.Net) { test(t, newUD(t, net), newUD(t, net)) })
	for _, addrs := range [][2]string{{"10.1.2.3", "10.200.100.50"}, {"fd00::1", "fd00::2"}} {
		fabric := rig.Sim().Network
		test(t, newUD(t, rig.Net{Network: fabric, Addr: addrs[0]}), newUD(t, rig.Net{Network: fabric, Addr: addrs[1]}))
	}
}

func TestDroppedDatagramLeavesTheReceive(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := newUD(t, net), newUD(t, net)
		to := b.QP.Endpoint().Dest()
		a.Post(datagram(a, 1, 1, to))
		b.Await("drop_no_receive", 1)
		b.Recv(9, b.MR.SGE(0, 50))
		wrongQPN, wrongQKey := to, to
		wrongQPN.QPN ^= 1
		wrongQKey.QKey++
		a.Post(datagram(a, 2, 1, wrongQPN), datagram(a, 3, 1, wrongQKey), datagram(a, 4, 11, to), datagram(a, 5, 10, to))
		for id := range uint64(5) {
			a.Done(id + 1)
		}
		assert.EqualValues(t, 50, b.Done(9).ByteLen)
		for _, counter := range []string{"drop_unknown_qp", "drop_qkey", "drop_short_receive"} {
			assert.EqualValues(t, 1, b.Counter(counter), counter)
		}

		b.Recv(10, b.MR.SGE(-1, 50))
		a.Post(datagram(a, 6, 1, to))
		b.Expect(10, verbs.StatusLocalProtection)
		assert.Equal(t, verbs.StateError, b.QP.State())
	})
}

func TestSendErrorStopsOnlyTheSendQueue(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := newUD(t, net), newUD(t, net)
		to := b.QP.Endpoint().Dest()
		a.Recv(9, a.MR.SGE(5000, 40))
		a.Post(datagram(a, 1, 4096, to), datagram(a, 2, 4097, to), verbs.SendWR{ID: 3, Op: verbs.OpSend, To: to})
		a.Done(1)
		assert.ErrorContains(t, a.Expect(2, verbs.StatusLocalLength).Err(), "4097 bytes exceeds the MTU of 4096")
		a.Expect(3, verbs.StatusFlushed)
		assert.Equal(t, verbs.StateSQE, a.QP.State())
		a.Post(datagram(a, 4, 1, to))
		a.Expect(4, verbs.StatusFlushed)
		b.Post(datagram(b, 5, 0, a.QP.Endpoint().Dest()))
		a.Done(9)
		b.Done(5)

		b.Await("drop_no_receive", 1)
		b.Recv(6, b.MR.SGE(0, 41))
		require.NoError(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateRTS, QKey: 5}, verbs.AttrState|verbs.AttrQKey))
		assert.EqualValues(t, 5, a.QP.Endpoint().QKey)
		a.Post(datagram(a, 7, 1, to))
		a.Done(7)
		b.Done(6)
	})
}

func TestBadDestinationsAndQKeys(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a := newUD(t, net)
		self, closed := a.Dev.Addr(), must(a.PD.CreateAH(a.Dev.Addr()))
		require.NoError(t, closed.Close())
		other := netip.MustParseAddrPort("[::1]:1")
		if self.Addr().Is6() {
			other = netip.MustParseAddrPort("127.0.0.1:1")
		}
		for text, to := range map[string]verbs.Dest{
			"neither an AH nor":    {QPN: 2},
			"differ in IP version": {Addr: other, QPN: 2},
			"To.QPN is 0x0":        {Addr: self},
			"go together":          {Addr: self, QPN: verbs.MulticastQPN},
			"is closed":            {AH: closed, QPN: 2},
			"either an AH":         {AH: must(a.PD.CreateAH(self)), Addr: self, QPN: 2},
			"belongs to PD 2":      {AH: must(a.NewPD().CreateAH(self)), QPN: 2},
		} {
			err := a.QP.PostSend(datagram(a, 0, 0, to))
			assert.ErrorContains(t, err, text)
			assert.ErrorIs(t, err, syscall.EINVAL)
		}
		_, err := a.PD.CreateAH(other)
		assert.ErrorIs(t, err, verbs.ErrInvalid)
		assert.ErrorIs(t, a.QP.Modify(verbs.QPAttr{QKey: 0x80010000}, verbs.AttrQKey), syscall.EPERM)
		assert.ErrorContains(t, a.QP.Connect(a.QP.Endpoint(), nil), "call Ready")
		assert.ErrorContains(t, rig.NewEnd(t, net, uc).QP.Ready(), "call Connect")
	})
}

// Loopback carries no IPv6 multicast; the interop tests have a network that does.
func TestMulticast(t *testing.T) {
	for name, c := range map[string]struct {
		net   rig.Net
		group string
	}{
		"sim":          {rig.Sim(), "239.1.2.3"},
		"sim6":         {rig.Net{Network: rig.Sim().Network, Addr: "[fd00::1]:0"}, "ff05::123"},
		"udp":          {rig.UDP(udp.Config{}), "239.1.2.3"},
		"udp-portable": {rig.UDP(udp.Config{Portable: true}), "239.1.2.3"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newUD(t, c.net), newUD(t, c.net)
			group := netip.AddrPortFrom(netip.MustParseAddr(c.group), a.Dev.Addr().Port()) // a port that is ours
			sibling := b.Sibling()
			b.Config.QKey++
			stranger := b.Sibling()
			members := []*rig.End{a, b, sibling}
			for _, e := range []*rig.End{sibling, stranger} {
				require.NoError(t, e.QP.Ready())
			}
			for _, e := range append(members, stranger, b) {
				require.NoError(t, e.QP.Attach(group))
			}
			post := func(id uint64) {
				for i, e := range members {
					e.Recv(id, e.MR.SGE(1000*(i+1), 100))
				}
				wr := datagram(a, 0, 10, verbs.Dest{Addr: group, QPN: verbs.MulticastQPN, QKey: testQKey})
				wr.Flags = 0
				a.Post(wr)
			}
			post(1)
			for i, e := range members {
				assert.Equal(t, a.QP.Endpoint().Dest(), e.Done(1).From)
				checkHeader(t, e.Buf[1000*(i+1):], a.Dev.Addr().Addr(), group.Addr(), 12+8+12+4)
				assert.Equal(t, a.Buf[:10], e.Buf[1000*(i+1)+40:][:10])
			}
			b.Quiet()
			assert.EqualValues(t, 1, b.Counter("drop_qkey"))
			assert.Zero(t, b.Counter("drop_no_receive"), "one copy, though it attached twice")

			err := b.QP.Close()
			assert.ErrorIs(t, err, verbs.ErrBusy)
			assert.ErrorContains(t, err, group.String())
			require.NoError(t, b.QP.Detach(group))
			assert.ErrorContains(t, b.QP.Detach(group), "not attached")
			post(2)
			sibling.Done(2)
			b.Quiet()
			require.NoError(t, b.QP.Close())

			assert.ErrorContains(t, a.QP.Attach(a.Dev.Addr()), "not a multicast address")
			assert.ErrorContains(t, rig.NewEnd(t, c.net, uc).QP.Attach(group), "only UD")
		})
	}
}

func TestUnreliableSendQueueStates(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		for _, typ := range []verbs.QPType{verbs.UC, verbs.UD} {
			o := rig.Options{DeferKeyErrors: true, QP: verbs.QPConfig{Type: typ}}
			a, b := rig.NewEnd(t, net, o), rig.NewEnd(t, net, o)
			ch := must(b.Dev.CreateCompChannel())
			b.CQ = must(b.Dev.CreateCQ(8, &verbs.CQConfig{Channel: ch}))
			b.QP = b.NewQP()
			if typ == verbs.UC {
				rig.Connect(t, a.QP, b.QP)
			} else {
				require.NoError(t, errors.Join(a.QP.Ready(), b.QP.Ready()))
			}
			wr := datagram(a, 1, 10, b.QP.Endpoint().Dest())
			wr.Flags |= verbs.SendSolicited
			bad := wr
			bad.SGL = []verbs.SGE{a.MR.SGE(-1, 10)}
			a.Post(bad)
			a.Expect(1, verbs.StatusLocalProtection)
			require.Equal(t, verbs.StateSQE, a.QP.State())
			a.Move(verbs.StateRTS)

			b.Recv(2, b.MR.SGE(0, 50))
			require.NoError(t, b.CQ.Arm(true))
			require.NoError(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
			a.Event(verbs.EventSQDrained)
			a.Post(wr)
			a.Quiet()
			assert.Zero(t, a.Counter("sent_pkts"))
			a.Move(verbs.StateRTS)
			a.Done(1)
			assert.Same(t, b.CQ, must(ch.Next(t.Context())))
			b.Done(2)
		}
	})
}
