package rsocket_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

func TestHalfClose(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, n rig.Net) {
		a, b := newSite(t, n, nil).pair()
		request, reply := random(1000, 1), random(700*kib, 2)
		write(t, a, request)
		require.NoError(t, a.CloseWrite())
		require.NoError(t, a.CloseWrite())
		requireOpError(t, writeError(a, 1), "write", syscall.EPIPE)
		expect(t, b, request)
		require.Equal(t, io.EOF, readError(b))

		replied := begin(func() error {
			if _, err := b.Write(reply); err != nil {
				return err
			}
			return b.CloseWrite()
		})
		expect(t, a, reply)
		require.NoError(t, replied())
		require.Equal(t, io.EOF, readError(a))
		require.NoError(t, a.Close())
		require.Equal(t, io.EOF, readError(b))
		require.NoError(t, b.Close())
	})
}

func TestBothWaysAtOnceWithAwkwardBuffers(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, n rig.Net) {
		a, b := newSite(t, n, &rsocket.Config{ReceiveBuffer: 9001, SendBuffer: 4099}).pair()
		data := random(300*kib, 1)
		echoed := begin(func() error {
			_, err := io.CopyBuffer(b, b, make([]byte, 3000))
			return err
		})
		sent := begin(func() error {
			for rest, n := data, 1; len(rest) > 0; n = n*3%7919 + 1 {
				n, err := a.Write(rest[:min(n, len(rest))])
				rest = rest[n:]
				if err != nil {
					return err
				}
			}
			return a.CloseWrite()
		})
		expect(t, a, data)
		require.NoError(t, sent())
		require.NoError(t, echoed())
	})
}

// The credits run out thousands of times here, and their counter wraps.
func TestSmallWritesFillTheBufferOfAProgramThatMakesNoCall(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		const size = 68 * kib
		a, b := newSite(t, n, &rsocket.Config{ReceiveBuffer: size}).pair()
		data := random(size, 1)
		for i := range data {
			if n, err := a.Write(data[i : i+1]); n != 1 || err != nil {
				t.Fatalf("byte %d: wrote %d, %v", i, n, err)
			}
		}
		require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Hour)))
		requireOpError(t, writeError(a, 1), "write", os.ErrDeadlineExceeded)
		expect(t, b, data)
	})
}

func TestWriteThatTimesOutSaysWhatItTook(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		a, b := newSite(t, n, &rsocket.Config{ReceiveBuffer: 64 * kib}).pair()
		data := random(100*kib, 1)
		require.NoError(t, a.SetDeadline(time.Now().Add(time.Minute)))
		taken, err := a.Write(data)
		requireTimeout(t, err, "write", os.ErrDeadlineExceeded)
		require.Equal(t, 64*kib, taken)

		require.NoError(t, a.SetDeadline(time.Time{}))
		expect(t, b, data[:taken])
		write(t, a, data[taken:])
		expect(t, b, data[taken:])
	})
}

func TestDeadlineMovesUnderACall(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		a, _ := newSite(t, n, nil).pair()
		start := time.Now()
		require.NoError(t, a.SetDeadline(start.Add(time.Second)))
		read := begin(func() error { return readError(a) })
		written := begin(func() error { return writeError(a, 1024*kib) })
		synctest.Wait()
		require.NoError(t, a.SetReadDeadline(start.Add(time.Hour)))
		requireOpError(t, written(), "write", os.ErrDeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		requireOpError(t, read(), "read", os.ErrDeadlineExceeded)
		assert.Equal(t, time.Hour, time.Since(start))
	})
}

func TestConcurrentWritesAreNotMixed(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, n rig.Net) {
		const writers, size = 8, 50 * kib
		a, b := newSite(t, n, &rsocket.Config{ReceiveBuffer: 8 * kib}).pair()
		var wg sync.WaitGroup
		for i := range byte(writers) {
			wg.Go(func() {
				_, err := a.Write(bytes.Repeat([]byte{i}, size))
				assert.NoError(t, err)
			})
		}
		seen, got := map[byte]bool{}, make([]byte, size)
		for range writers {
			_, err := io.ReadFull(b, got)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(got, got[:1]))
			seen[got[0]] = true
		}
		wg.Wait()
		assert.Len(t, seen, writers)
	})
}

func TestDeadPeerIsAnErrorAfterItsLastByte(t *testing.T) {
	for name, call := range map[string]func(net.Conn) error{
		"read":  readError,
		"write": func(c net.Conn) error { return writeError(c, 1024*kib) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
				a, b := newSite(t, n, &rsocket.Config{KeepAlive: 15 * time.Second}).pair()
				write(t, a, []byte("from a"))
				write(t, b, []byte("from b"))
				expect(t, a, []byte("from b"))
				time.Sleep(time.Hour) // a peer that answers probes is alive
				faults.Add(fault.Rule{Do: fault.Drop()})

				start := time.Now()
				requireTimeout(t, call(a), name, syscall.ETIMEDOUT)
				assert.Less(t, time.Since(start), 90*time.Second)
				time.Sleep(time.Minute)
				expect(t, b, []byte("from a"))
				requireOpError(t, call(b), name, syscall.ETIMEDOUT)
				requireOpError(t, b.CloseWrite(), "close", syscall.ETIMEDOUT)
			})
		})
	}
}

func TestKeepAliveCanBeTurnedOff(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
		a, b := newSite(t, n, &rsocket.Config{KeepAlive: -1}).pair()
		time.Sleep(time.Second)
		partition := faults.Add(fault.Rule{Do: fault.Drop()})
		time.Sleep(time.Hour)
		partition.Remove()
		assert.Zero(t, partition.Hits())
		write(t, a, []byte("still there"))
		expect(t, b, []byte("still there"))
	})
}

func TestClosingTheDeviceEndsEveryCall(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, n rig.Net) {
		s := newSite(t, n, nil)
		a, b := s.pair()
		read := begin(func() error { return readError(b) })
		written := begin(func() error { return writeError(b, 1024*kib) })
		accepted := begin(func() error { _, err := s.l.Accept(); return err })
		expect(t, a, []byte{0})
		require.NoError(t, s.server.Close())
		requireOpError(t, read(), "read", net.ErrClosed)
		requireOpError(t, written(), "write", net.ErrClosed)
		requireOpError(t, accepted(), "accept", net.ErrClosed)
		require.NoError(t, b.Close())

		_, err := io.Copy(io.Discard, a)
		requireOpError(t, err, "read", syscall.ECONNRESET)
	})
}

func TestRemovingTheDeviceEndsEveryCall(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		s := newSite(t, n, nil)
		var set verbs.DeviceSet
		dev, err := set.Add("card", n.Addr, &verbs.Config{Network: n.Network})
		require.NoError(t, err)
		defer dev.Close()
		s.dialer.Device = dev
		a, _ := s.pair()
		read := begin(func() error { return readError(a) })
		synctest.Wait()
		require.NoError(t, set.Remove("card"))
		requireOpError(t, read(), "read", verbs.ErrRemoved)
		requireOpError(t, writeError(a, 1), "write", verbs.ErrRemoved)
	})
}

// inUse returns the bytes of heap and stacks that survive a collection.
func inUse() (heap, stacks int64) {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc), int64(m.StackInuse)
}

// Virtual time passes only while no goroutine spins.
func TestIdleConnectionHoldsLittleMoreThanItsBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pairs, buffer = 200, 16 * kib
		s := newSite(t, rig.Sim(), &rsocket.Config{ReceiveBuffer: buffer, SendBuffer: buffer})
		var conns []net.Conn
		open := func() {
			a, b := s.pair()
			conns = append(conns, a, b)
			for _, c := range []net.Conn{a, b} {
				require.NoError(t, c.SetDeadline(time.Now().Add(24*time.Hour)))
				require.NoError(t, writeError(c, buffer/2))
			}
			require.NoError(t, readError(a))
			require.NoError(t, readError(b))
		}
		open() // for what a device allocates once
		time.Sleep(time.Minute)
		synctest.Wait() // for the timers of that instant
		heap, stacks := inUse()
		goroutines := rig.Goroutines()
		for range pairs {
			open()
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		heapAfter, stacksAfter := inUse()
		each := (heapAfter-heap+stacksAfter-stacks)/(2*pairs) - 2*buffer
		t.Logf("%d bytes besides the buffers, %d of them stacks", each, (stacksAfter-stacks)/(2*pairs))
		assert.LessOrEqual(t, each, int64(16*kib))
		assert.LessOrEqual(t, rig.Goroutines(), goroutines)

		for _, c := range conns {
			require.NoError(t, c.Close())
		}
		conns = nil
		time.Sleep(time.Minute)
		heapAfter, _ = inUse()
		assert.Less(t, (heapAfter-heap)/(2*pairs), int64(2*kib), "bytes left of each closed connection")
	})
}

func TestReadAndWriteDoNotAllocate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newSite(t, rig.Sim(), nil).pair()
		for _, size := range []int{64, 100 * kib} {
			buf := make([]byte, size)
			assert.Zero(t, testing.AllocsPerRun(100, func() {
				_, err := a.Write(buf)
				if err == nil {
					_, err = io.ReadFull(b, buf)
				}
				if err != nil {
					t.Fatal(err)
				}
			}), "%d bytes", size)
		}
	})
}
