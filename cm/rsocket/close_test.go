package rsocket_test

import (
	"io"
	"net"
	"runtime"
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

// oneConnection are the limits of a device with room for just one.
var oneConnection = verbs.Limits{MaxPD: 1, MaxMR: 2, MaxCQ: 1, MaxQP: 1}

func TestDeviceMayCloseRightAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(30) {
			n, faults := rig.Sim().Faulty(seed)
			s := newSite(t, n, nil)
			a, b := s.pair()
			faults.Add(fault.Rule{Probability: 0.02, Do: fault.Drop()})
			data := random(200*kib, seed)
			write(t, a, data)
			require.NoError(t, a.Close())
			require.NoError(t, s.dialer.Device.Close())

			time.Sleep(time.Hour)
			expect(t, b, data)
			require.Equal(t, io.EOF, readError(b), "seed %d", seed)
			requireOpError(t, writeError(b, 1), "write", syscall.EPIPE)
		}
	})
}

func TestCloseWaitsUntilAllIsDelivered(t *testing.T) {
	// The first fills the send queue, so that the end of the stream must wait too.
	for _, writes := range []int{11, 1} {
		simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
			a, b := newSite(t, n, nil).pair()
			synctest.Wait()
			partition := faults.Add(fault.Rule{Do: fault.Drop()})
			data := random(writes*kib, 1)
			for i := range writes {
				write(t, a, data[i*kib:][:kib])
			}
			time.AfterFunc(400*time.Millisecond, partition.Remove)
			require.NoError(t, a.Close())
			faults.Add(fault.Rule{Do: fault.Drop()})
			expect(t, b, data)
			require.Equal(t, io.EOF, readError(b))
		})
	}
}

func TestCloseWriteDeliversWithNoFurtherCall(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
		a, b := newSite(t, n, nil).pair()
		synctest.Wait()
		partition := faults.Add(fault.Rule{Do: fault.Drop()})
		require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
		written := 0
		for writeError(a, 1) == nil {
			written++
		}
		require.NoError(t, a.CloseWrite())
		partition.Remove()
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Len(t, got, written)
	})
}

func TestLingeringEndsInAReset(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
		s := newLimitedSite(t, n, &rsocket.Config{Timeout: 5 * time.Second}, oneConnection)
		a, b := s.pair()
		synctest.Wait()
		faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Write}, Skip: 1, Do: fault.Drop()})
		write(t, a, []byte("arrives"))
		write(t, a, []byte("does not"))
		time.Sleep(time.Millisecond) // the wait runs from the last acknowledgement
		start := time.Now()
		require.NoError(t, a.Close())

		got, err := io.ReadAll(b)
		assert.Equal(t, "arrives", string(got))
		requireOpError(t, err, "read", syscall.ECONNRESET)
		assert.InDelta(t, 5*time.Second, time.Since(start), float64(2*time.Millisecond), "the watcher takes over after a tick")
		synctest.Wait()
		s.pair() // both sides have freed everything
	})
}

func TestCloseEndsTheCallsUnderWay(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		a, b := newSite(t, n, nil).pair()
		var taken int
		calls := []func() error{begin(func() (err error) {
			taken, err = a.Write(make([]byte, 1024*kib))
			return err
		})}
		synctest.Wait()
		calls = append(calls, begin(func() error { return writeError(a, 1) }),
			begin(func() error { return readError(a) }), begin(func() error { return readError(a) }))
		synctest.Wait()
		require.NoError(t, a.Close())
		for _, wait := range calls {
			require.ErrorIs(t, wait(), net.ErrClosed)
		}
		requireOpError(t, a.Close(), "close", net.ErrClosed)
		requireOpError(t, a.CloseWrite(), "close", net.ErrClosed)
		requireOpError(t, a.SetDeadline(time.Now()), "set", net.ErrClosed)

		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Len(t, got, taken)
	})
}

func TestBlockedWriteFailsWhenItsStreamEnds(t *testing.T) {
	for name, end := range map[string]func(a, b *rsocket.Conn) error{
		"peer closes": func(_, b *rsocket.Conn) error { return b.Close() },
		"CloseWrite":  func(a, _ *rsocket.Conn) error { return a.CloseWrite() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
				a, b := newSite(t, n, nil).pair()
				written := begin(func() error { return writeError(a, 1024*kib) })
				time.Sleep(time.Second)
				require.NoError(t, end(a, b))
				requireOpError(t, written(), "write", syscall.EPIPE)
			})
		})
	}
}

func TestBothCloseAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
		s := newLimitedSite(t, n, nil, oneConnection)
		faults.Add(fault.Rule{Probability: 0.1, Do: fault.Drop()})
		for range 50 {
			a, b := s.pair()
			closed := begin(a.Close)
			require.NoError(t, b.Close())
			require.NoError(t, closed())
			time.Sleep(time.Minute)
		}
	})
}

// The connection manager refers to a connection until its timewait is over, and
// the program may for longer.
func TestEndedConnectionFreesItsBuffers(t *testing.T) {
	for name, end := range map[string]func(t *testing.T, s *site) []net.Conn{
		"closed unread": func(t *testing.T, s *site) []net.Conn {
			a, b := s.pair()
			write(t, a, []byte("to b"))
			write(t, b, []byte("to a"))
			require.NoError(t, a.Close())
			synctest.Wait()
			require.NoError(t, b.Close())
			return []net.Conn{a, b}
		},
		"never accepted": func(t *testing.T, s *site) []net.Conn {
			a, err := s.dial()
			require.NoError(t, err)
			write(t, a, []byte("unread"))
			synctest.Wait()
			require.NoError(t, s.l.Close())
			return []net.Conn{a}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
				const buffer = 4096 * kib
				s := newSite(t, n, &rsocket.Config{ReceiveBuffer: buffer, SendBuffer: buffer})
				before, _ := inUse()
				conns := end(t, s)
				time.Sleep(10 * time.Millisecond)
				after, _ := inUse()
				assert.Less(t, after-before, int64(buffer/2))
				runtime.KeepAlive(conns)
			})
		})
	}
}

func TestCloseWriteFailsOnAClosedDevice(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		s := newSite(t, n, nil)
		_, b := s.pair()
		time.Sleep(time.Second)
		require.NoError(t, s.server.Close())
		for range 2 {
			requireOpError(t, b.CloseWrite(), "close", net.ErrClosed)
		}
		requireOpError(t, writeError(b, 1), "write", net.ErrClosed)
	})
}

// net/http closes connections in the calls that its timeouts are to bound.
func TestCloseLeavesASilentPeerToTheDevice(t *testing.T) {
	for data, want := range map[string]time.Duration{"": 250 * time.Millisecond, "unacknowledged": time.Second} {
		simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
			a, b := newSite(t, n, nil).pair()
			time.Sleep(time.Second)
			time.AfterFunc(10*time.Second, faults.Add(fault.Rule{Do: fault.Drop()}).Remove)
			write(t, a, []byte(data))
			start := time.Now()
			require.NoError(t, a.Close())
			assert.InDelta(t, want, time.Since(start), float64(want/10))
			got, err := io.ReadAll(b)
			require.NoError(t, err)
			assert.Equal(t, data, string(got))
		})
	}
}

func TestCloseWriteReturnsOnceTheEndHasLeft(t *testing.T) {
	for writes := range 30 {
		simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
			a, b := newSite(t, n, nil).pair()
			faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Ack}, Do: fault.Delay(time.Millisecond)})
			for range writes {
				write(t, a, []byte{1})
			}
			require.NoError(t, a.CloseWrite())
			faults.Add(fault.Rule{Do: fault.Drop()})
			got, err := io.ReadAll(b)
			require.NoError(t, err)
			assert.Len(t, got, writes)
		})
	}
}
