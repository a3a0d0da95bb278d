package verbstest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

func onlyMisuse(t *testing.T, n *verbstest.Net) string {
	t.Helper()
	reports := n.Misuse()
	require.Len(t, reports, 1)
	return reports[0].Error()
}

func TestSendBufferChanged(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		var line string
		misuse := func(t verbstest.TB) {
			a, b := verbstest.NewPair(t, opts)
			a.Net.Hold(a.Dev) // or on UDP the race detector would speak first
			line = nextLine()
			a.Post(a.WR(7, verbs.OpWrite, 9000, b))
			a.Buf[8999]++
			a.Net.Release(a.Dev)
			a.Done(7)
		}
		report := failure(t, misuse)
		assert.Regexp(t, `misuse: a send buffer changed .* WRITE 7 on QP .*posted at `+line, report)
		opts.Ignore = verbstest.ChangedBuffers
		assert.Empty(t, spyOn(misuse).errors)
	})
}

func TestSendBufferChangedAfterInstantDelivery(t *testing.T) {
	a, b := verbstest.NewPair(t, &verbstest.Config{Network: sim.New(nil)})
	for range 3 {
		a.Post(verbs.SendWR{Op: verbs.OpWrite, SGL: a.SGL(100, 8), RemoteAddr: b.MR.Addr(), RKey: b.MR.RKey()})
		a.Buf[100]++
	}
	assert.Contains(t, onlyMisuse(t, a.Net), "a send buffer changed", "once for each line")
}

func TestSendBufferMayChange(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		a, b := verbstest.NewPair(t, opts)
		inline := a.WR(1, verbs.OpWrite, 8, b)
		inline.Flags |= verbs.SendInline
		a.Post(inline)
		a.Buf[0]++ // it has been copied
		a.Done(1)

		b.MR.Do(func() { b.Buf[1]++ })
		fetch := a.WR(3, verbs.OpRead, 8, b)
		fetch.RemoteAddr++
		a.Post(a.WR(2, verbs.OpWrite, 8, b), fetch) // the device changes it
		a.Done(2)
		a.Done(3)

		a.Net.Faults.Add(fault.Rule{Match: fault.Match{From: b.Dev.Addr(), Kind: fault.Ack}, Do: fault.Drop()})
		a.Recv(4, 100, 8)
		b.Recv(5, 100, 8)
		a.Post(a.WR(6, verbs.OpSend, 8, b))
		b.Done(5)
		b.Post(b.WR(7, verbs.OpSend, 8, a))
		a.Done(4)
		a.MR.Do(func() { a.Buf[0]++ }) // the reply shows that it has arrived
		a.Reconnect(b)
		assert.Empty(t, a.Net.Misuse())
	})
}

func TestRegionClosedUnderPostedWork(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		a, _ := verbstest.NewPair(t, opts)
		srq := check(a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 1}))
		defer srq.Close()
		defer check(a.PD.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: a.CQ, RecvCQ: a.CQ, SRQ: srq})).Close()
		for owner, post := range map[string]func(...verbs.RecvWR) error{"QP": a.QP.PostRecv, "SRQ": srq.PostRecv} {
			m := check(a.PD.RegMR(make([]byte, 8), verbs.AccessLocalWrite))
			posted := nextLine()
			require.NoError(t, post(verbs.RecvWR{ID: 3, SGL: []verbs.SGE{m.SGE(0, 8)}}))
			closed := nextLine()
			require.NoError(t, m.Close())
			assert.Regexp(t, m.String()+" was closed at "+closed+" .* RECV 3 on "+owner+" .*posted at "+posted, onlyMisuse(t, a.Net))
		}

		a.Recv(1, 0, 8)
		require.NoError(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateError}, verbs.AttrState))
		require.NoError(t, a.MR.Close())
		assert.Empty(t, a.Net.Misuse(), "flushed work touches nothing")
	})
}

func TestOverlappingReceives(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		a, b := verbstest.NewPair(t, opts)
		first := nextLine()
		b.Recv(1, 100, 100)
		b.Recv(2, 200, 100)
		b.Recv(3, 0, 100)
		assert.Empty(t, a.Net.Misuse(), "they only touch")

		alias := check(b.PD.RegMR(b.Buf[190:195], verbs.AccessLocalWrite))
		other := b.Sibling()
		second := nextLine()
		require.NoError(t, other.QP.PostRecv(verbs.RecvWR{ID: 4, SGL: []verbs.SGE{alias.SGE(0, 5)}}))
		assert.Regexp(t, "RECV 4 .*"+second+".* shares 5 bytes with RECV 1 .*"+first, onlyMisuse(t, a.Net))
		require.NoError(t, other.QP.Close())
		require.NoError(t, alias.Close())

		a.Post(a.WR(5, verbs.OpSend, 8, b))
		b.Done(1)
		b.Recv(6, 100, 100)
		assert.Empty(t, a.Net.Misuse(), "the first is done")
	})
}

func TestSendQueueThatCannotDrain(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		opts.QP.MaxSendWR = 3
		a, b := verbstest.NewPair(t, opts)
		silent := verbs.SendWR{ID: 9, Op: verbs.OpWrite}
		a.Post(a.WR(1, verbs.OpWrite, 0, b), silent, silent)
		require.ErrorIs(t, a.QP.PostSend(silent), verbs.ErrQueueFull)
		assert.Empty(t, a.Net.Misuse(), "polling will free a slot")
		a.Done(1)
		line := nextLine()
		a.Post(silent)
		require.ErrorIs(t, a.QP.PostSend(a.WR(2, verbs.OpWrite, 0, b)), verbs.ErrQueueFull)
		assert.Regexp(t, "can never drain: none of its 3 requests is signaled.* WRITE 9 .*"+line, onlyMisuse(t, a.Net))
	})
}

func TestPeersDisagree(t *testing.T) {
	bothNetworks(t, func(t *testing.T, opts *verbstest.Config) {
		for want, spoil := range map[string]func(*verbs.Endpoint){
			"on the MTU: .* has PathMTU 512, and .* has 4096":                            func(e *verbs.Endpoint) { e.MTU = 512 },
			"on the PSN: .* has SendPSN 0x.*, and .* has RecvPSN 0x5$":                   func(e *verbs.Endpoint) { e.PSN = 5 },
			"on the read depth: .* has MaxReadAtomic 16, and .* has MaxDestReadAtomic 2": func(e *verbs.Endpoint) { e.ReadDepth = 99 },
		} {
			opts.QP.ReadDepth = 2
			n := verbstest.NewNet(t, opts)
			a := n.NewEnd()
			cfg := a.QP.Config()
			cfg.ReadDepth = 16
			q := check(a.PD.CreateQP(cfg))
			require.NoError(t, a.QP.Connect(q.Endpoint(), nil))
			told := a.QP.Endpoint()
			spoil(&told)
			line := nextLine()
			require.NoError(t, q.Connect(told, nil))
			report := onlyMisuse(t, n)
			assert.Regexp(t, want, report)
			assert.Contains(t, report, "connected at "+line)
			require.NoError(t, q.Close())
		}
	})
}

func TestReconnectingInAnyOrderIsNoMisuse(t *testing.T) {
	a, b := verbstest.NewPair(t, nil)
	reset := verbs.QPAttr{State: verbs.StateReset}
	require.NoError(t, a.QP.Modify(reset, verbs.AttrState))
	require.NoError(t, a.QP.Connect(b.QP.Endpoint(), nil)) // b still has the old PSN
	assert.Empty(t, a.Net.Misuse())
}

func unsignaled(wr verbs.SendWR) verbs.SendWR {
	wr.Flags = 0
	return wr
}

func TestDrainGivesBuffersBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := verbstest.NewPair(t, nil)
		a.Post(unsignaled(a.WR(1, verbs.OpWrite, 8, b)))
		require.NoError(t, a.QP.Drain(context.Background()))
		a.Buf[0]++
		assert.Empty(t, a.Net.Misuse())
	})
}

func TestDrainedEventGivesBuffersBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := verbstest.NewPair(t, nil)
		a.Post(unsignaled(a.WR(1, verbs.OpWrite, 8, b)))
		require.NoError(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
		a.Event(verbs.EventSQDrained)
		a.Buf[0]++
		assert.Empty(t, a.Net.Misuse())
	})
}

func TestLateReplyGivesBuffersBack(t *testing.T) {
	for _, pause := range []time.Duration{0, 100 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			a, b := verbstest.NewPair(t, nil)
			h := a.Net.Faults.Add(fault.Rule{Match: fault.Match{From: b.Dev.Addr(), Kind: fault.Ack}, Do: fault.Drop()})
			a.Recv(4, 100, 8)
			b.Recv(5, 100, 8)
			send := a.WR(2, verbs.OpSend, 8, b)
			send.SGL = a.SGL(16, 8)
			a.Post(unsignaled(a.WR(1, verbs.OpWrite, 8, b)), send)
			b.Done(5)
			time.Sleep(pause)
			b.Post(b.WR(7, verbs.OpSend, 8, a))
			a.Done(4)
			a.Buf[16]++
			h.Remove()
			a.Done(2)
			assert.Empty(t, a.Net.Misuse(), "pause %v", pause)
		})
	}
}

func TestChangeIsFoundWhateverElseHappens(t *testing.T) {
	for name, f := range map[string]func(a, b *verbstest.End){
		"pipeline": func(a, b *verbstest.End) {
			w := a.WR(2, verbs.OpWrite, 8, b)
			w.SGL = a.SGL(64, 8)
			a.Post(a.WR(1, verbs.OpWrite, 8, b), w)
			a.Done(1)
			a.Buf[64]++ // the wrong slot
			a.Done(2)
		},
		"Do": func(a, b *verbstest.End) {
			a.Post(a.WR(1, verbs.OpWrite, 8, b))
			a.MR.Do(func() { a.Buf[0]++ })
			a.Done(1)
		},
		"unrelated device polls": func(a, b *verbstest.End) {
			c, d := a.Net.NewEnd(), a.Net.NewEnd()
			c.Connect(d)
			c.Post(c.WR(9, verbs.OpWrite, 8, d))
			a.Post(a.WR(1, verbs.OpWrite, 8, b))
			c.Done(9)
			a.Buf[0]++
			a.Done(1)
		},
		"store after the change": func(a, b *verbstest.End) {
			a.Net.Hold(a.Dev)
			a.Post(a.WR(1, verbs.OpWrite, 4096, b))
			a.Buf[4000]++
			b.Post(b.WR(2, verbs.OpWrite, 1, a))
			a.Net.Release(a.Dev)
			a.Done(1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := verbstest.NewPair(t, nil)
				f(a, b)
				assert.Contains(t, onlyMisuse(t, a.Net), "a send buffer changed")
			})
		})
	}
}

func TestDatagramsMayShareAHeaderArea(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := verbstest.NewPair(t, &verbstest.Config{QP: verbs.QPConfig{Type: verbs.UD}})
		for i := range 2 {
			require.NoError(t, a.QP.PostRecv(verbs.RecvWR{ID: uint64(i), SGL: []verbs.SGE{a.MR.SGE(0, 40), a.MR.SGE(1024*(i+1), 1024)}}))
		}
		assert.Empty(t, a.Net.Misuse())
	})
}

func TestUnusedSRQHoldsNoRegion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := verbstest.NewPair(t, nil)
		srq := check(a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 1}))
		m := check(a.PD.RegMR(make([]byte, 8), verbs.AccessLocalWrite))
		require.NoError(t, srq.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{m.SGE(0, 8)}}))
		require.NoError(t, m.Close())
		require.NoError(t, srq.Close())
		assert.Empty(t, a.Net.Misuse())
	})
}

func TestRegionClosedUnderABind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := verbstest.NewPair(t, nil)
		m := check(a.PD.RegMR(make([]byte, 8), verbs.AccessLocalWrite|verbs.AccessBind))
		w := check(a.PD.AllocMW(verbs.MWType1))
		defer w.Close()
		a.Net.Hold(a.Dev)
		check(a.QP.BindMW(1, verbs.SendSignaled, verbs.Bind{MW: w, MR: m, Addr: m.Addr(), Length: 8, Access: verbs.AccessRemoteRead}))
		require.NoError(t, m.Close())
		assert.Contains(t, onlyMisuse(t, a.Net), "BIND_MW 1")
	})
}
