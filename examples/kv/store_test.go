package main

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// A page takes several packets, so that a READ of it can be torn.
const testPageSize, testValueSize = 16384, 16000

// A store has a single bucket, so that all its clients contend.
type store struct {
	t       *testing.T
	network transport.Network
	dev     *verbs.Device
}

func open(t *testing.T, cfg verbs.Config) *verbs.Device {
	dev, err := verbs.Open("127.0.0.1:0", &cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func startStore(t *testing.T, cfg verbs.Config) store {
	dev := open(t, cfg)
	s, err := newServer(dev, 1, testPageSize)
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, s.serve(t.Context())) })
	t.Cleanup(serving.Wait)
	return store{t, cfg.Network, dev}
}

func (s store) tryDial() (*client, error) {
	return dial(s.t.Context(), open(s.t, verbs.Config{Network: s.network}), s.dev.Addr())
}

func (s store) dial() *client {
	c, err := s.tryDial()
	require.NoError(s.t, err)
	return c
}

// onFabric runs test in virtual time.
func onFabric(t *testing.T, test func(*testing.T, store, *fault.Network)) {
	synctest.Test(t, func(t *testing.T) {
		net := verbstest.NewNet(t, nil) // reports any misuse
		test(t, startStore(t, *net.DeviceConfig()), net.Faults)
	})
}

func filled(letter byte) string { return strings.Repeat(string(letter), testValueSize) }

func TestConcurrentClientsLoseNoUpdateAndSeeNoTornValue(t *testing.T) {
	contend := func(t *testing.T, s store, rounds int) {
		const clients = 6
		ctx := t.Context()
		require.NoError(t, s.dial().put(ctx, "text", filled('a')))
		var running sync.WaitGroup
		for i := range byte(clients) {
			c := s.dial()
			running.Go(func() {
				for range rounds {
					_, err := c.incr(ctx, "count")
					assert.NoError(t, err)
					assert.NoError(t, c.put(ctx, "text", filled('a'+i)))
					text, err := c.get(ctx, "text")
					if assert.NoError(t, err) {
						assert.Equal(t, testValueSize, strings.Count(text, text[:1]))
					}
				}
			})
		}
		running.Wait()
		count, err := s.dial().get(ctx, "count")
		require.NoError(t, err)
		assert.Equal(t, strconv.Itoa(clients*rounds), count)
	}
	t.Run("UDP", func(t *testing.T) { contend(t, startStore(t, verbs.Config{}), 40) })
	t.Run("any timing", func(t *testing.T) {
		verbstest.Explore(t, 50, func(t *testing.T) { contend(t, startStore(t, *verbstest.NewNet(t, nil).DeviceConfig()), 3) })
	})
	t.Run("lossy fabric", func(t *testing.T) {
		onFabric(t, func(t *testing.T, s store, faults *fault.Network) {
			for _, action := range []fault.Action{fault.Drop(), fault.Duplicate(), fault.Reorder()} {
				faults.Add(fault.Rule{Probability: 0.03, Do: action})
			}
			contend(t, s, 40)
		})
	})
}

func TestAReaderStartsAgainIfItsPageIsReused(t *testing.T) {
	onFabric(t, func(t *testing.T, s store, faults *fault.Network) {
		ctx, reader, writer := t.Context(), s.dial(), s.dial()
		require.NoError(t, writer.put(ctx, "k", filled('a')))
		// The version and the first packet of the page get through.
		stall := faults.Add(fault.Rule{Match: fault.Match{To: reader.qp.Device().Addr(), Kind: fault.ReadResponse}, Skip: 2, Do: fault.Drop()})
		var reading sync.WaitGroup
		reading.Go(func() {
			text, err := reader.get(ctx, "k")
			assert.NoError(t, err)
			assert.Equal(t, testValueSize, strings.Count(text, "c"))
		})
		synctest.Wait()
		require.NotZero(t, stall.Hits())
		require.NoError(t, writer.put(ctx, "k", filled('b')))
		require.NoError(t, writer.put(ctx, "k", filled('c')))
		stall.Remove()
		reading.Wait()
	})
}

func TestAWriterThatDiesLeavesTheOldValueAndNoLock(t *testing.T) {
	onFabric(t, func(t *testing.T, s store, faults *fault.Network) {
		ctx, victim, other := t.Context(), s.dial(), s.dial()
		require.NoError(t, other.put(ctx, "k", filled('a')))
		err := victim.update(ctx, victim.bucketOf("k"), func(e entries) error {
			e["k"] = filled('b')
			// It falls silent after the first packet of its WRITE.
			faults.Add(fault.Rule{Match: fault.Match{From: victim.qp.Device().Addr()}, Skip: 1, Do: fault.Drop()})
			return nil
		})
		require.Error(t, err)

		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		require.NoError(t, other.put(ctx, "another", "key"))
		text, err := other.get(ctx, "k")
		require.NoError(t, err)
		assert.Equal(t, testValueSize, strings.Count(text, "a"))
	})
}

func TestALockHoldsUpWritersAlone(t *testing.T) {
	onFabric(t, func(t *testing.T, s store, _ *fault.Network) {
		ctx, holder, other := t.Context(), s.dial(), s.dial()
		require.NoError(t, holder.put(ctx, "k", "old"))
		require.NoError(t, holder.lock(ctx, holder.bucketOf("k")))
		require.NoError(t, s.dial().conn.Disconnect(ctx), "a third client's leaving must not free the lock")
		text, err := other.get(ctx, "k")
		require.NoError(t, err)
		assert.Equal(t, "old", text)

		ctx, cancel := context.WithTimeout(ctx, 2*params.Timeout)
		defer cancel()
		assert.ErrorIs(t, other.put(ctx, "k", "new"), context.DeadlineExceeded)
	})
}

func TestAFullServerSaysWhy(t *testing.T) {
	s := startStore(t, verbs.Config{Limits: verbs.Limits{MaxQP: 1}})
	s.dial()
	_, err := s.tryDial()
	assert.ErrorIs(t, err, cm.ErrRejected)
	assert.ErrorContains(t, err, "MaxQP")
}

func TestAnotherKindOfServerIsRefused(t *testing.T) {
	dev := open(t, verbs.Config{})
	s, err := newServer(dev, 1, testPageSize)
	require.NoError(t, err)
	s.layout.Magic++
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, s.serve(t.Context())) })
	t.Cleanup(serving.Wait)
	_, err = store{t: t, dev: dev}.tryDial()
	assert.ErrorContains(t, err, "is not a kv server")
}
