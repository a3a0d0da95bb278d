package rsocket_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// transfer moves size bytes from a to b, and checks them.
func transfer(t *testing.T, a, b *rsocket.Conn, size int) {
	data := random(size, 1)
	written := begin(func() error {
		_, err := a.Write(data)
		return err
	})
	expect(t, b, data)
	require.NoError(t, written())
}

// room returns how many bytes a can write while b reads none.
func room(t *testing.T, a, b *rsocket.Conn) int {
	data := random(4096*kib, 2)
	require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
	n, err := a.Write(data)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, a.SetWriteDeadline(time.Time{}))
	expect(t, b, data[:n])
	return n
}

// bulk moves enough to grow a buffer, and leaves no half of it part full.
func bulk(t *testing.T, a, b *rsocket.Conn) {
	transfer(t, a, b, 8192*kib)
	room(t, a, b)
}

func TestOnlyBulkTransfersGrowOnlyADefaultBuffer(t *testing.T) {
	for name, c := range map[string]struct {
		cfg     *rsocket.Config
		limits  verbs.Limits
		traffic func(t *testing.T, a, b *rsocket.Conn)
		want    int
	}{
		"bulk":               {traffic: bulk, want: 2048 * kib},
		"a configured size":  {cfg: &rsocket.Config{ReceiveBuffer: 256 * kib}, traffic: bulk, want: 256 * kib},
		"no region to spare": {limits: verbs.Limits{MaxMR: 2}, traffic: bulk, want: 256 * kib},
		"one long message":   {traffic: func(t *testing.T, a, b *rsocket.Conn) { transfer(t, a, b, 1024*kib) }, want: 256 * kib},
		"short messages": {want: 256 * kib, traffic: func(t *testing.T, a, b *rsocket.Conn) {
			for range 512 {
				transfer(t, a, b, 16*kib)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
				a, b := newLimitedSite(t, n, c.cfg, c.limits).pair()
				c.traffic(t, a, b)
				assert.Equal(t, c.want, room(t, a, b))
				assert.Equal(t, 256*kib, room(t, b, a), "the other direction")
			})
		})
	}
}

func TestAnOutgrownBufferGivesBackItsRegion(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		s := newLimitedSite(t, n, nil, verbs.Limits{MaxMR: 4})
		a, b := s.pair()
		bulk(t, a, b)
		require.Equal(t, 2048*kib, room(t, a, b))
		c, d := s.pair()
		transfer(t, c, d, 1)
	})
}

func TestTheSendBufferGrowsOnlyByDefault(t *testing.T) {
	for sendBuffer, want := range map[int]int{0: 2048 * kib, 256 * kib: 256 * kib} {
		simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
			a, b := newSite(t, n, &rsocket.Config{ReceiveBuffer: 8192 * kib, SendBuffer: sendBuffer}).pair()
			noACKs := faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Ack}, Do: fault.Drop()})
			time.AfterFunc(2*time.Second, noACKs.Remove)
			assert.Equal(t, want, room(t, a, b))
		})
	}
}

// The network is cut after so many packets, and comes back once the caller has overwritten its bytes.
func TestTheCallerMayReuseItsBytesWhenWriteReturns(t *testing.T) {
	for _, size := range []int{64 * kib, 100*kib + 1, 1500 * kib} {
		for _, arrive := range []int{0, 1, 15, 24, 140, 300} {
			simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
				a, b := newSite(t, n, &rsocket.Config{ReceiveBuffer: 4096 * kib}).pair()
				cut := faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Write}, Skip: arrive, Do: fault.Drop()})
				var want []byte
				for seed, size := range []int{1000, size, size} {
					data := random(size, uint64(seed))
					require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
					written, err := a.Write(data)
					if err != nil {
						require.ErrorIs(t, err, os.ErrDeadlineExceeded)
					}
					want = slices.Concat(want, data[:written])
					clear(data)
				}
				require.Greater(t, len(want), 64*kib)
				cut.Remove()
				expect(t, b, want)
			})
		}
	}
}

func TestBuffersGrowUnderTransfersBothWays(t *testing.T) {
	withAndWithoutLoss(t, func(t *testing.T, n rig.Net) {
		a, b := newSite(t, n, nil).pair()
		const size, count = 700*kib + 3, 12
		send := func(c *rsocket.Conn) func() error {
			return begin(func() (err error) {
				data := make([]byte, size)
				for i := 0; i < count && err == nil; i++ {
					rig.Fill(data, uint64(i))
					_, err = c.Write(data)
				}
				return err
			})
		}
		fromA, fromB := send(a), send(b)
		for i := range count {
			expect(t, a, random(size, uint64(i)))
			expect(t, b, random(size, uint64(i)))
		}
		require.NoError(t, fromA())
		require.NoError(t, fromB())
	})
}
