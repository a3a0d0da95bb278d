package cq

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
)

// idleLink returns one that nothing but the test uses.
func idleLink() *link.Link { return link.NewDriver(new(link.WallClock), 1).NewLink(nil, link.Info{}) }

func newQueue(depth int) *Ring { return NewRing(idleLink(), depth, func(error) {}, nil) }

// add reserves room for c, and pushes it.
func (r *Ring) add(c *Completion) error {
	if !r.Reserve() {
		return r.Lose(c.Source, c.ID)
	}
	r.Push([]Completion{*c})
	return nil
}

// each returns a visitor that gives f one completion at a time.
func each(f func(i int, c *Completion)) Visitor {
	return func(before int, run []Completion) {
		for i := range run {
			f(before+i, &run[i])
		}
	}
}

func newSource() *Source { return &Source{Freed: new(atomic.Uint32)} }

// The work is the slots of the ring that change. The queue is kept full at first, which
// is the worst case for one that removes purged entries only when it needs their room.
func TestPurgingTakesLinearWork(t *testing.T) {
	const depth = 500
	r, changed := newQueue(depth), 0
	count := func(f func()) {
		before := slices.Clone(r.ring)
		f()
		for i := range before {
			if before[i] != r.ring[i] {
				changed++
			}
		}
	}
	var sources []*Source
	push := func() {
		sources = append(sources, newSource())
		require.NoError(t, r.add(&Completion{Source: sources[len(sources)-1]}))
	}
	for range depth {
		push()
	}
	for i := range 2 * depth {
		count(func() { r.Purge(sources[i]) })
		if i < depth {
			count(push)
		}
	}
	assert.Less(t, changed, 10*len(sources))
	assert.False(t, slices.ContainsFunc(r.ring, func(c Completion) bool { return c.Source != nil }), "closed QPs are not kept")
}

// A source is used again after its purge, as that of a QP is after a reset.
func TestPurgedEntriesTakeNoRoomAndAreNotPolled(t *testing.T) {
	for seed := range uint64(50) {
		random, depth := rand.New(rand.NewPCG(seed, 0)), 8
		r, sources := newQueue(depth), []*Source{newSource(), newSource(), newSource(), newSource(), newSource()}
		var want []Completion
		push := func(id uint64, s *Source) {
			want = append(want, Completion{ID: id, Source: s, Frees: 1})
			require.NoError(t, r.add(&want[len(want)-1]))
		}
		freed := map[*Source]uint32{}
		for id := range uint64(300) {
			switch s, n := sources[random.IntN(len(sources))], 1+random.IntN(12); random.IntN(10) {
			case 0:
				r.Purge(s)
				s.Freed.Store(0)
				want, freed[s] = slices.DeleteFunc(want, func(c Completion) bool { return c.Source == s }), 0
				require.Zero(t, r.Unpolled(s))
			case 1:
				polled, err := r.take(n/3+1, each(func(i int, c *Completion) {
					require.Equal(t, want[i], *c)
					freed[c.Source]++
				}))
				require.NoError(t, err)
				require.Equal(t, min(n/3+1, len(want)), polled)
				want = want[polled:]
			case 2:
				if n < len(want) {
					require.ErrorIs(t, r.Resize(n), errs.Invalid)
				} else {
					require.NoError(t, r.Resize(n))
					depth = n
				}
			default:
				if len(want) < depth {
					push(id, s)
				}
			}
			require.Equal(t, depth, r.Depth())
			require.Equal(t, len(want) > 0, r.ready.IsSet())
			for _, s := range sources {
				require.Equal(t, freed[s], s.Freed.Load())
			}
		}
		for len(want) < depth {
			push(0, sources[0])
		}
		require.ErrorIs(t, r.add(&Completion{Source: sources[0]}), errs.Overrun)
		r.Close()
		for _, s := range sources {
			require.Zero(t, r.Unpolled(s))
		}
	}
}

func poll(t *testing.T, r *Ring) (ids []uint64, err error) {
	t.Helper()
	_, err = r.take(100, each(func(_ int, c *Completion) { ids = append(ids, c.ID) }))
	return ids, err
}

func TestAnOverrunComesAfterTheEntriesThatFitted(t *testing.T) {
	var overruns []error
	r, s := NewRing(idleLink(), 2, func(err error) { overruns = append(overruns, err) }, nil), newSource()
	reserved := &Completion{ID: 2, Source: s}
	require.NoError(t, r.add(&Completion{ID: 1, Source: s}))
	require.True(t, r.Reserve())
	for range 2 {
		require.ErrorIs(t, r.add(&Completion{ID: 3, Source: s}), errs.Overrun)
	}
	assert.Len(t, overruns, 1)
	for _, want := range [][]uint64{{1}, nil, {2}} {
		if len(want) > 0 && want[0] == reserved.ID {
			r.Push([]Completion{*reserved})
		}
		ids, err := poll(t, r)
		require.NoError(t, err)
		assert.Equal(t, want, ids)
	}
	_, err := poll(t, r)
	assert.ErrorIs(t, err, errs.Overrun)
}

func TestAnArmedRingFiresOnce(t *testing.T) {
	fired := 0
	r, s := NewRing(idleLink(), 16, nil, func() { fired++ }), newSource()
	push := func(c Completion, want int) {
		t.Helper()
		c.Source = s
		require.NoError(t, r.add(&c))
		assert.Equal(t, want, fired)
	}
	push(Completion{}, 0)
	require.NoError(t, r.Arm(true))
	push(Completion{}, 0)
	push(Completion{Solicited: true}, 1)
	push(Completion{Solicited: true}, 1)
	require.NoError(t, r.Arm(true))
	push(Completion{Status: Flushed}, 2)
	require.NoError(t, r.Arm(false))
	require.NoError(t, r.Arm(true)) // which does not narrow it
	push(Completion{}, 3)
}

func TestAClosedRingIsNeverArmed(t *testing.T) {
	r := newQueue(2)
	r.Close()
	require.ErrorIs(t, r.Arm(false), errClosed)
	assert.Equal(t, disarmed, r.control.armed)
}
