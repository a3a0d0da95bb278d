package verbstest_test

import (
	"errors"
	"io"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

func closing[T io.Closer](v T, err error) error {
	if err != nil {
		return err
	}
	return v.Close()
}

func TestFailCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := verbstest.NewPair(t, &verbstest.Config{QP: verbs.QPConfig{Type: verbs.UD}})
		group := netip.MustParseAddrPort("239.0.0.1:0")
		for verb, call := range map[verbstest.Verb]func() error{
			verbstest.AllocPD:           func() error { return closing(a.Dev.AllocPD(nil)) },
			verbstest.RegMR:             func() error { return closing(a.PD.RegMR(nil, 0)) },
			verbstest.AllocMW:           func() error { return closing(a.PD.AllocMW(1)) },
			verbstest.CreateCQ:          func() error { return closing(a.Dev.CreateCQ(1, nil)) },
			verbstest.CreateCompChannel: func() error { return closing(a.Dev.CreateCompChannel()) },
			verbstest.CreateQP:          func() error { return closing(a.PD.CreateQP(a.QP.Config())) },
			verbstest.CreateSRQ:         func() error { return closing(a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 1})) },
			verbstest.CreateAH:          func() error { return closing(a.PD.CreateAH(group)) },
			verbstest.Modify:            func() error { return a.QP.Modify(verbs.QPAttr{}, 0) },
			verbstest.PostSend:          func() error { return a.QP.PostSend(a.WR(1, verbs.OpSend, 0, b)) },
			verbstest.PostRecv:          func() error { return a.QP.PostRecv(verbs.RecvWR{}) },
			verbstest.Attach: func() error {
				if err := a.QP.Attach(group); err != nil {
					return err
				}
				return a.QP.Detach(group)
			},
			verbstest.Poll: func() error {
				_, err := a.CQ.Poll(make([]verbs.WC, 1))
				return err
			},
		} {
			mine := errors.New("mine")
			a.Net.FailCall(a.Dev, verb, 2, nil)
			a.Net.FailCall(a.Dev, verb, 4, mine)
			for i, want := range []error{nil, syscall.ENOMEM, nil, mine, nil} {
				assert.ErrorIs(t, call(), want, "call %d of %s", i+1, verb)
			}
		}
		assert.EqualValues(t, 3, a.Dev.Counters()["sent_pkts"], "a call that fails does nothing")
	})
}

func TestForceStatus(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		a, b := verbstest.NewPair(t, opts)
		a.Buf[1] = 1
		a.Net.ForceStatus(a.QP, verbs.SendQueue, 2, verbs.StatusRemoteAccess)
		a.Post(a.WR(1, verbs.OpWrite, 1, b), a.WR(2, verbs.OpWrite, 2, b), a.WR(3, verbs.OpWrite, 2, b))
		a.Done(1)
		assert.ErrorContains(t, a.Expect(2, verbs.StatusRemoteAccess).Err(), "the test forced")
		a.Expect(3, verbs.StatusFlushed)
		assert.Zero(t, b.Buf[1])

		a.Reconnect(b)
		b.Recv(1, 0, 8)
		b.Recv(2, 8, 8)
		a.Net.ForceStatus(b.QP, verbs.RecvQueue, 2, verbs.StatusLocalLength)
		a.Post(a.WR(3, verbs.OpSend, 1, b), a.WR(4, verbs.OpSend, 1, b))
		b.Done(1)
		b.Expect(2, verbs.StatusLocalLength)
		a.Done(3)
		a.Expect(4, verbs.StatusRemoteInvalidRequest)

		a.Reconnect(b)
		a.Net.Faults.Add(fault.Rule{Do: fault.Drop()})
		a.Post(a.WR(5, verbs.OpWrite, 1, b))
		a.Net.ForceStatus(a.QP, verbs.SendQueue, 5, verbs.StatusRetryExceeded)
		a.Expect(5, verbs.StatusRetryExceeded)
	})
}

func TestRaise(t *testing.T) {
	a, _ := verbstest.NewPair(t, nil)
	a.Recv(1, 0, 8)
	a.Net.Raise(a.Dev, verbs.Event{Type: verbs.EventCQError, CQ: a.CQ})
	assert.Same(t, a.CQ, a.Event(verbs.EventCQError).CQ)
	a.Quiet()
	a.Net.Raise(a.Dev, verbs.Event{Type: verbs.EventQPFatal, QP: a.QP})
	assert.Same(t, a.QP, a.Event(verbs.EventQPFatal).QP)
	a.Expect(1, verbs.StatusFlushed)
}

func TestPortDownAndUp(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		a, b := verbstest.NewPair(t, opts)
		for range 2 {
			a.Net.PortDown(a.Dev)
		}
		a.Event(verbs.EventPortError)
		assert.False(t, a.Dev.Port().Active)
		a.Post(a.WR(1, verbs.OpWrite, 0, b))
		b.Post(b.WR(2, verbs.OpWrite, 0, a))
		time.Sleep(20 * time.Millisecond)
		a.Quiet()
		b.Quiet()
		require.Eventually(t, func() bool { return a.Dev.Counters()["drop_port_down"] > 0 }, time.Minute, time.Millisecond)
		a.Net.PortUp(a.Dev)
		a.Event(verbs.EventPortActive)
		a.Done(1)
		b.Done(2)
	})
}

func TestCrashSendsNoLastAck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, crash := range []bool{false, true} {
			a, b := verbstest.NewPair(t, nil)
			acks := a.Net.Faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Ack}})
			a.Post(verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.SendInline, SGL: a.SGL(0, 1), RemoteAddr: b.MR.Addr(), RKey: b.MR.RKey()})
			require.Zero(t, acks.Hits(), "it asks for none")
			if crash {
				a.Net.Crash(b.Dev)
			}
			require.NoError(t, b.Dev.Close())
			time.Sleep(time.Minute)
			assert.Equal(t, crash, acks.Hits() == 0)
			assert.Equal(t, crash, a.QP.State() == verbs.StateError)
		}
	})
}

func TestHold(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		a, b := verbstest.NewPair(t, opts)
		copy(a.Buf, "abc")
		a.Net.Hold(a.Dev)
		a.Post(a.WR(1, verbs.OpWrite, 1, b), a.WR(2, verbs.OpWrite, 2, b), a.WR(3, verbs.OpWrite, 3, b))
		b.Post(b.WR(9, verbs.OpRead, 0, a))
		b.Done(9)
		a.Quiet()
		a.Net.Step(a.QP, 2)
		a.Done(1)
		a.Done(2)
		a.Quiet()
		b.MR.Do(func() { assert.Equal(t, "ab\x00", string(b.Buf[:3])) })
		a.Net.Release(a.Dev)
		a.Done(3)

		a.Net.Hold(a.Dev)
		a.Post(a.WR(4, verbs.OpWrite, 1, b))
		require.NoError(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateError}, verbs.AttrState))
		a.Expect(4, verbs.StatusFlushed)
	})
}

func TestCrashTakesDelayedPacketsAlong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := verbstest.NewPair(t, nil)
		a.Net.Faults.Add(fault.Rule{Match: fault.Match{From: b.Dev.Addr()}, Do: fault.Delay(time.Hour)})
		a.Post(a.WR(1, verbs.OpWrite, 1, b))
		a.Quiet()
		a.Net.Crash(b.Dev)
		a.Quiet()
	})
}

func TestFaultThatNeverTakesEffect(t *testing.T) {
	keepCapturesHere(t)
	synctest.Test(t, func(t *testing.T) {
		assert.Regexp(t, `ForceStatus of send request 1 at faults_test.go:\d+ never took effect`, failure(t, func(t verbstest.TB) {
			a, b := verbstest.NewPair(t, nil)
			a.Post(a.WR(1, verbs.OpWrite, 1, b))
			a.Net.ForceStatus(a.QP, verbs.SendQueue, 1, verbs.StatusRetryExceeded) // too late
			a.Reconnect(b)
			a.Post(a.WR(1, verbs.OpWrite, 1, b))
			a.Done(1)
		}))
		assert.Contains(t, failure(t, func(t verbstest.TB) {
			a, b := verbstest.NewPair(t, nil)
			a.Net.PortDown(b.Dev)
			a.Post(a.WR(1, verbs.OpWrite, 1, b), a.WR(2, verbs.OpWrite, 1, b))
			a.Net.ForceStatus(a.QP, verbs.SendQueue, 2, verbs.StatusRetryExceeded)
		}), "request 2 has left already")
		a, _ := verbstest.NewPair(t, nil)
		assert.False(t, a.Net.FailCall(a.Dev, verbstest.RegMR, 1, nil)(), "a test that asks does not fail")
	})
}
