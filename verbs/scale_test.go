package verbs_test

import (
	"bytes"
	"flag"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// With a window per QP, most of these would run out of retries.
func TestThousandsOfQPsShareAStockBuffer(t *testing.T) {
	const size, stock = 8 << 10, 208 << 10
	qps := scaled(3000, 600) // over twenty times what the buffer holds
	for name, cfg := range map[string]udp.Config{
		"offloads": {ReceiveBuffer: stock}, "plain": {ReceiveBuffer: stock, DisableOffloads: true}, "portable": {ReceiveBuffer: stock, Portable: true},
	} {
		t.Run(name, func(t *testing.T) {
			o := rig.Options{Size: qps * size, CQDepth: qps, QP: verbs.QPConfig{MaxSendWR: 1, MaxRecvWR: 1}}
			a, b := rig.NewPair(t, rig.UDP(cfg), o)
			goroutines, senders := rig.Goroutines(), make([]*verbs.QP, qps)
			for i := range senders {
				senders[i] = a.NewQP()
				rig.Connect(t, senders[i], b.NewQP())
			}
			assert.Less(t, rig.Goroutines(), goroutines+10, "no goroutine for each QP")
			a.MR.Do(func() { // so that all start at once
				for i, q := range senders {
					wr := a.WR(0, []verbs.Op{verbs.OpWrite, verbs.OpRead}[i/100%2], 0, b)
					wr.SGL, wr.RemoteAddr = a.SGL(i*size, size), wr.RemoteAddr+uint64(i*size)
					assert.NoError(t, q.PostSend(wr))
				}
			})
			for range qps {
				require.NoError(t, a.Next().Err())
			}
			assert.True(t, bytes.Equal(a.Buf, b.Buf))
			assert.Zero(t, a.Counter("completer_retry_err"))
			t.Logf("%d of %d packets were sent again", a.Counter("resent_pkts"), a.Counter("sent_pkts"))
		})
	}
}

func TestGoroutinesShareOneQP(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		const goroutines = 4
		each := scaled(250, 60)
		a, b := rig.NewPair(t, net, rig.Options{CQDepth: goroutines * each, QP: verbs.QPConfig{MaxSendWR: goroutines * each}})
		clear(b.Buf)
		var wg sync.WaitGroup
		ids := make([][]uint64, goroutines)
		for g := range goroutines {
			wg.Go(func() {
				wcs := make([]verbs.WC, 1)
				for i := range each {
					wr := a.WR(uint64(g*each+i), verbs.OpFetchAdd, 0, b)
					wr.SGL, wr.Add = a.SGL(8*int(wr.ID), 8), 1
					check(a.QP.PostSend(wr))
					must(a.CQ.Wait(t.Context(), wcs))
					assert.NoError(t, wcs[0].Err())
					ids[g] = append(ids[g], wcs[0].ID)
				}
			})
		}
		wg.Wait()
		all := slices.Concat(ids...)
		slices.Sort(all)
		assert.Len(t, slices.Compact(all), goroutines*each)
		olds := slices.Collect(slices.Chunk(a.Buf[:8*goroutines*each], 8))
		slices.SortFunc(olds, bytes.Compare)
		assert.Len(t, slices.CompactFunc(olds, bytes.Equal), goroutines*each, "each add found a value of its own")
	})
}

var huge = flag.Bool("huge", false, "run TestLongestMessage, which moves 2 GiB")

// The SGEs repeat one buffer, so the message needs 128 MiB and not 4 GiB.
func TestLongestMessage(t *testing.T) {
	if !*huge {
		t.Skip("moves 2 GiB; give -huge")
	}
	const piece = 64 << 20
	o := rig.Options{Size: piece, QP: verbs.QPConfig{MaxSendSGE: 32, MaxRecvSGE: 32, MTU: verbs.MTU256}} // 2^23 PSNs
	a, b := rig.NewPair(t, rig.Sim(), o)
	tail := make([]byte, piece)
	from, to := slices.Repeat(a.SGL(0, piece), 32), slices.Repeat(b.SGL(0, piece), 32)
	to[31] = b.Register(tail, verbs.AccessLocalWrite).SGE(0, piece)
	b.Recv(1, to...)
	a.Post(verbs.SendWR{ID: 2, Op: verbs.OpSend, Flags: verbs.SendSignaled, SGL: from})
	a.Done(2)
	assert.Equal(t, uint32(math.MaxInt32+1), b.Done(1).ByteLen)
	assert.True(t, bytes.Equal(a.Buf, b.Buf) && bytes.Equal(a.Buf, tail))

	from[0] = a.Register(make([]byte, piece+1), 0).SGE(0, piece+1)
	requirePostError(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpSend, SGL: from}), 0, verbs.ErrLimit)
}

func TestDeadQPsDoNotStarveALiveOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := rig.NewPair(t, rig.Sim(), rig.Options{Size: 1 << 20, QP: verbs.QPConfig{MaxSendWR: 1, MaxRecvWR: 1}})
		for range 3000 {
			q, gone := a.NewQP(), b.NewQP()
			rig.Connect(t, q, gone)
			require.NoError(t, gone.Close())
			require.NoError(t, q.PostSend(a.WR(0, verbs.OpWrite, 4096, b)))
		}
		time.Sleep(time.Second)
		start := time.Now()
		a.Post(a.WR(1, verbs.OpWrite, len(a.Buf), b))
		a.Done(1)
		assert.Zero(t, time.Since(start), "in virtual time")
	})
}
