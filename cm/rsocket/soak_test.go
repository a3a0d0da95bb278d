package rsocket_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

var soakTime = flag.Duration("soak", time.Second, "how long TestSoak runs")

// TestSoak is the netperf run that overflowed the stack of an SDP driver, whose
// completion handlers ran on top of connection set-up and of each other: a stream
// one way and request/response the other, both reconnecting all the time.
//
// Stacks are sampled under load. Heap and goroutines are counted in pauses, when
// no connection is open, against what there was before the first.
func TestSoak(t *testing.T) {
	const (
		// A goroutine that waits in Read and there drives the device is about 30 deep.
		deepestStack = 50
		// Tables stay as large as their busiest moment has made them.
		heapSlack = 1024 * kib
	)
	networks := map[string]*soak{"sim": newSoak(t, rig.Sim()), "udp": newSoak(t, rig.UDP(udp.Config{}))}
	rounds := max(2, int(*soakTime/time.Minute))
	firstHeap, _ := inUse()
	firstGoroutines := runtime.NumGoroutine()
	for round := range rounds {
		end := time.Now().Add(*soakTime / time.Duration(rounds))
		var wg sync.WaitGroup
		for _, s := range networks {
			wg.Go(func() { s.run(end, uint64(round)) })
		}
		depth := 0
		for ticks := time.Tick(10 * time.Millisecond); time.Now().Before(end); <-ticks {
			depth = max(depth, deepest())
		}
		wg.Wait()
		for _, s := range networks {
			s.awaitTimewait()
		}

		heap, stacks := inUse()
		history := networks["sim"].history() + networks["udp"].history()
		goroutines := goroutinesDownTo(firstGoroutines)
		t.Logf("round %d: deepest stack %d frames, stacks %d KiB, heap %+d KiB (history: up to %d), %d goroutines; sim: %v; udp: %v",
			round, depth, stacks/kib, (heap-firstHeap)/kib, history/kib, goroutines, networks["sim"], networks["udp"])
		assert.LessOrEqual(t, depth, deepestStack)
		assert.LessOrEqual(t, goroutines, firstGoroutines)
		assert.LessOrEqual(t, heap, firstHeap+history+heapSlack)
		if t.Failed() {
			return
		}
	}
}

// goroutinesDownTo counts the goroutines, once those that are ending have had their time.
func goroutinesDownTo(want int) (n int) {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		n = runtime.NumGoroutine()
		if n <= want || time.Since(start) > 10*time.Second {
			return n
		}
	}
}

// deepest returns the most frames on any goroutine's stack.
func deepest() (frames int) {
	dump := make([]byte, 256*kib)
	for stack := range bytes.SplitSeq(dump[:runtime.Stack(dump, true)], []byte("\n\n")) {
		frames = max(frames, bytes.Count(stack, []byte("\n\t")))
	}
	return frames
}

// A soak is two hosts, each the other's client.
type soak struct {
	t                       *testing.T
	streams, requests       *site
	conns, bytes, exchanges atomic.Int64
}

func newSoak(t *testing.T, n rig.Net) *soak {
	there := newSite(t, n, nil)
	back := &site{t: t, server: there.dialer.Device}
	back.dialer = rsocket.Dialer{Device: there.server, Config: rsocket.Config{PeerUDPPort: back.server.Addr().Port()}}
	var err error
	back.l, err = rsocket.Listen(back.server, 0, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, back.l.Close()) })
	return &soak{t: t, streams: there, requests: back}
}

func (s *soak) String() string {
	return fmt.Sprintf("%d connections, %d MiB, %d exchanges", s.conns.Load(), s.bytes.Load()>>20, s.exchanges.Load())
}

func (s *soak) run(end time.Time, seed uint64) {
	var wg sync.WaitGroup
	wg.Go(func() { s.reconnect(end, seed, s.streams, s.sendStream, s.checkStream) })
	s.reconnect(end, seed, s.requests, s.ask, answer)
	wg.Wait()
}

// reconnect gives both ends of each connection the same random numbers.
func (s *soak) reconnect(end time.Time, seed uint64, to *site, client, server func(*rsocket.Conn, *rand.Rand) error) {
	for i := uint64(0); !s.t.Failed() && (i == 0 || time.Now().Before(end)); i++ {
		a, err := to.dial()
		if !assert.NoError(s.t, err) {
			return
		}
		b, err := to.l.Accept()
		if !assert.NoError(s.t, err) {
			return
		}
		play := func(c *rsocket.Conn, part func(*rsocket.Conn, *rand.Rand) error) error {
			return errors.Join(c.SetDeadline(time.Now().Add(rig.LongestWait)), part(c, rand.New(rand.NewPCG(seed, i))), c.Close())
		}
		served := begin(func() error { return play(b.(*rsocket.Conn), server) })
		assert.NoError(s.t, errors.Join(play(a, client), served()), "connection %d of round %d", i, seed)
		s.conns.Add(1)
	}
}

// history bounds the bytes in which the two devices remember connections that are
// over. Each keeps its last 2^20 keys dead, with a table and a queue that grows by
// doubling, and its connection manager keeps its last 4096 answers.
func (s *soak) history() int64 {
	const devices, keysPerConn, bytesPerKey, bytesPerAnswer = 2, 2, 8 + 2*16, 512
	conns := s.conns.Load()
	return devices*min(keysPerConn*conns, 1<<20)*bytesPerKey + min(conns, devices*4096)*bytesPerAnswer
}

func (s *soak) awaitTimewait() {
	for _, dev := range []*verbs.Device{s.streams.server, s.requests.server} {
		require.Eventually(s.t, func() bool {
			counters := dev.Counters()
			return counters["cm_ids_opened"] == counters["cm_ids_closed"]
		}, rig.LongestWait, 20*time.Millisecond)
	}
}

var soakData = random(512*kib, 1)

// pieces calls f with up to most pieces of soakData, until it fails.
func pieces(r *rand.Rand, most, longest int, f func([]byte) error) (err error) {
	for n := r.IntN(most); n > 0 && err == nil; n-- {
		err = f(soakData[r.IntN(len(soakData)-longest):][:1+r.IntN(longest)])
	}
	return err
}

func receive(c net.Conn, want, buf []byte) error {
	if _, err := io.ReadFull(c, buf[:len(want)]); err != nil {
		return err
	}
	if !bytes.Equal(want, buf[:len(want)]) {
		return fmt.Errorf("a piece of %d bytes is wrong", len(want))
	}
	return nil
}

func receiveEOF(c net.Conn) error {
	if rest, err := io.ReadAll(c); err != nil || len(rest) > 0 {
		return errors.Join(fmt.Errorf("no clean end after %d more bytes", len(rest)), err)
	}
	return nil
}

const (
	mostWrites, longestWrite     = 200, 256 * kib
	mostRequests, longestRequest = 1000, 300
)

func (s *soak) sendStream(c *rsocket.Conn, r *rand.Rand) error {
	return pieces(r, mostWrites, longestWrite, func(b []byte) error {
		_, err := c.Write(b)
		return err
	})
}

func (s *soak) checkStream(c *rsocket.Conn, r *rand.Rand) error {
	buf := make([]byte, longestWrite)
	err := pieces(r, mostWrites, longestWrite, func(b []byte) error {
		s.bytes.Add(int64(len(b)))
		return receive(c, b, buf)
	})
	return errors.Join(err, receiveEOF(c))
}

func (s *soak) ask(c *rsocket.Conn, r *rand.Rand) error {
	buf := make([]byte, longestRequest)
	err := pieces(r, mostRequests, longestRequest, func(b []byte) error {
		s.exchanges.Add(1)
		if _, err := c.Write(b); err != nil {
			return err
		}
		return receive(c, b, buf)
	})
	return errors.Join(err, c.CloseWrite(), receiveEOF(c))
}

func answer(c *rsocket.Conn, _ *rand.Rand) error {
	_, err := io.CopyBuffer(c, c, make([]byte, longestRequest))
	return err
}
