package rsocket_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// checkedPair connects two devices that report misuse.
func checkedPair(t *testing.T, n *verbstest.Net) (client, server net.Conn) {
	l, err := rsocket.Listen(n.Open(), 0, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, l.Close()) }()
	client, err = rsocket.Dial(t.Context(), n.Open(), l.Addr().String(), nil)
	require.NoError(t, err)
	server, err = l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, client.Close())
		assert.NoError(t, server.Close())
	})
	return client, server
}

func TestReusingTheBytesOfAWriteIsNoMisuse(t *testing.T) {
	for name, c := range map[string]struct {
		jitter time.Duration
		rule   fault.Rule
	}{
		"acknowledged at once": {},
		"delay":                {rule: fault.Rule{Do: fault.Delay(time.Millisecond)}},
		"loss":                 {rule: fault.Loss(0.05)},
		"jitter":               {jitter: time.Millisecond, rule: fault.Loss(0.01)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := verbstest.NewNet(t, &verbstest.Config{Jitter: c.jitter})
				a, b := checkedPair(t, n)
				n.Faults.Add(c.rule)
				const size, count = 600*kib + 1, 12
				written := begin(func() (err error) {
					data := make([]byte, size)
					for i := 0; i < count && err == nil; i++ {
						rig.Fill(data, uint64(i))
						_, err = a.Write(data)
					}
					clear(data)
					return err
				})
				for i := range count {
					expect(t, b, random(size, uint64(i)))
				}
				require.NoError(t, written())
				assert.Empty(t, n.Misuse())
			})
		})
	}
}

// Deadlines end Writes at any point, while the send buffer wraps and both buffers grow.
func TestInterruptedWritesKeepTheStreamWhole(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			n := verbstest.NewNet(t, &verbstest.Config{Seed: seed + 1, Jitter: time.Duration(seed%2) * time.Millisecond})
			a, b := checkedPair(t, n)
			n.Faults.Add(fault.Loss(0.03))
			n.Faults.Add(fault.Rule{Probability: 0.02, Do: fault.Duplicate()})
			n.Faults.Add(fault.Rule{Probability: 0.02, Do: fault.Reorder()})
			n.Faults.Add(fault.Rule{Do: fault.Delay(100 * time.Microsecond)})
			stream, chance := random(12<<20, seed), rand.New(rand.NewPCG(seed, 0))
			written := begin(func() error {
				scratch := make([]byte, 2<<20)
				for rest := stream; len(rest) > 0; {
					data := scratch[:copy(scratch[:1+chance.IntN(len(scratch)>>chance.IntN(8))], rest)]
					_ = a.SetWriteDeadline(time.Now().Add(time.Duration(chance.IntN(5000)) * time.Microsecond))
					count, err := a.Write(data)
					if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
						return err
					}
					clear(data)
					rest = rest[count:]
				}
				return nil
			})
			expect(t, b, stream)
			require.NoError(t, written())
		})
	}
}

func TestWriteDoesNotKeepTheCallersBytes(t *testing.T) {
	for name, c := range map[string]struct {
		lose     fault.Kind
		deadline time.Duration
		want     error
	}{
		"acknowledged":   {lose: fault.Read, deadline: time.Hour},
		"unacknowledged": {lose: fault.Ack, deadline: time.Second, want: os.ErrDeadlineExceeded},
		"failed":         {lose: fault.Ack, deadline: time.Hour, want: verbs.StatusRetryExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
				a, _ := newSite(t, n, nil).pair()
				defer faults.Add(fault.Rule{Match: fault.Match{Kind: c.lose}, Do: fault.Drop()}).Remove()
				data := make([]byte, 1024*kib)
				if c.want == nil {
					data = data[:128*kib]
				}
				kept := weak.Make(&data[0])
				require.NoError(t, a.SetWriteDeadline(time.Now().Add(c.deadline)))
				_, err := a.Write(data)
				require.ErrorIs(t, err, c.want)
				runtime.GC()
				assert.True(t, kept.Value() == nil)
				runtime.KeepAlive(a)
			})
		})
	}
}

// A sleep under the connection's mutex would stop virtual time for good.
func TestTakingOffersDoesNotStopVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := checkedPair(t, verbstest.NewNet(t, &verbstest.Config{Jitter: 100 * time.Microsecond}))
		written := begin(func() error { return writeError(a, 48<<20) })
		read := begin(func() error {
			_, err := io.CopyN(io.Discard, b, 48<<20)
			return err
		})
		var done atomic.Bool
		poked := begin(func() (err error) {
			for ; err == nil && !done.Load(); time.Sleep(5 * time.Microsecond) {
				err = a.SetReadDeadline(time.Time{})
			}
			return err
		})
		assert.NoError(t, written())
		assert.NoError(t, read())
		done.Store(true)
		assert.NoError(t, poked())
	})
}

func TestMessagesFitTheDevicesLimit(t *testing.T) {
	for _, most := range []int64{32, 4 * kib, 128 * kib} {
		simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
			a, b := newLimitedSite(t, n, nil, verbs.Limits{MaxMessage: most}).pair()
			transfer(t, a, b, 64*int(most))
		})
	}
}
