package verbs_test

import (
	"bytes"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

func TestDataPathTakesNoRegistrationLock(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		a, b := rig.NewPair(t, net, rig.Options{QP: verbs.QPConfig{MaxInline: 8}})
		for _, e := range []*rig.End{a, b} {
			for _, lock := range e.Dev.RegistrationLocks() {
				lock.Lock()
				defer lock.Unlock()
			}
		}
		for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
			transfer(t, a, b, op, 9000, 1)
		}
		inline := a.WR(2, verbs.OpWrite, 8, b)
		inline.Flags |= verbs.SendInline
		a.Post(a.WR(1, verbs.OpFetchAdd, 8, b))
		a.Done(1)
		a.Post(inline)
		a.Done(2)

		bad := a.WR(3, verbs.OpWrite, 8, b)
		bad.SGL[0].LKey = a.MR.LKey().Next()
		require.Error(t, a.QP.PostSend(bad))
		bad.SGL[0].LKey, bad.RKey = a.MR.LKey(), bad.RKey.Next()
		a.Post(bad)
		a.Expect(3, verbs.StatusRemoteAccess)
	})
}

// The test above is only as good as its list of locks. Registration goes on
// while the one other lock of a device, the engine's, is held.
func TestRegistrationTakesNoOtherLock(t *testing.T) {
	a := rig.NewEnd(t, rig.Sim(), rig.Options{})
	var m *verbs.MR
	a.MR.Do(func() { m = a.Register(a.Buf, 0) })
	assert.NotEqual(t, a.MR.LKey(), m.LKey())
}

// The memory is overwritten the moment that Close returns. A byte that moved
// later would be seen by the race detector, or found in the wrong place.
func TestNoByteMovesAfterDeregistration(t *testing.T) {
	const size, poison = 256 << 10, 0xee
	for name, net := range map[string]rig.Net{"sim": rig.Sim(), "udp": rig.UDP(udp.Config{})} {
		for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
			for round := range 10 {
				a, b := rig.NewPair(t, net, rig.Options{Size: size})
				clear(a.Buf)
				clear(b.Buf)
				victim, other := a, b
				if round%2 == 0 {
					victim, other = b, a
				}
				var wg sync.WaitGroup
				wg.Go(func() {
					wcs := make([]verbs.WC, 1)
					for wcs[0].Status == verbs.StatusSuccess {
						if err := a.QP.PostSend(a.WR(1, op, size, b)); err != nil {
							assert.ErrorIs(t, err, verbs.ErrStaleKey)
							return
						}
						must(a.CQ.Wait(t.Context(), wcs))
					}
					assert.ErrorIs(t, wcs[0].Err(), verbs.ErrStaleKey)
				})
				wg.Go(func() {
					for range 200 {
						assert.NoError(t, must(victim.PD.RegMR(nil, 0)).Close())
					}
				})
				b.Await("rcvd_pkts", uint64(1+round))
				require.NoError(t, victim.MR.Close())
				for i := range victim.Buf {
					victim.Buf[i] = poison
				}
				wg.Wait()
				require.NoError(t, a.Dev.Close())
				require.NoError(t, b.Dev.Close())
				assert.Equal(t, size, bytes.Count(victim.Buf, []byte{poison}), "%s %v: written after Close", name, op)
				assert.Zero(t, bytes.Count(other.Buf, []byte{poison}), "%s %v: read after Close", name, op)
			}
		}
	}
}

func TestDoSeesWholeWrites(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		const size = 1024
		rounds := scaled(200, 30)
		a, b := rig.NewPair(t, net, rig.Options{Size: size})
		clear(b.Buf)
		var wg sync.WaitGroup
		wg.Go(func() {
			for seen := byte(0); int(seen) != rounds; {
				b.MR.Do(func() {
					seen = b.Buf[0]
					assert.Equal(t, size, bytes.Count(b.Buf, []byte{seen}))
				})
			}
		})
		for i := range rounds {
			copy(a.Buf, bytes.Repeat([]byte{byte(i + 1)}, size))
			a.Post(a.WR(1, verbs.OpWrite, size, b))
			a.Done(1)
		}
		wg.Wait()
	})
}
