package verbs_test

import (
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// newSet returns a set, and a function that adds a device on a free port of net.
func newSet(t *testing.T, net rig.Net) (*verbs.DeviceSet, func(name string) *verbs.Device) {
	set := &verbs.DeviceSet{}
	t.Cleanup(func() { require.NoError(t, set.Close()) })
	return set, func(name string) *verbs.Device {
		return must(set.Add(name, net.Addr, &verbs.Config{Network: net.Network}))
	}
}

func TestSetAndItsClients(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		set, add := newSet(t, net)
		early, news := add("early"), make(chan string, 16)
		stop := set.Watch(verbs.Watcher{
			Added:   func(d *verbs.Device) { news <- "+" + d.Name() },
			Removed: func(d *verbs.Device) { news <- "-" + d.Name() },
		})
		assert.Equal(t, "+early", <-news)
		late := add("late")
		assert.Equal(t, []*verbs.Device{early, late}, set.List())
		assert.Same(t, late, set.Lookup("late"))
		err := errorOf(set.Add("late", net.Addr, nil))
		assert.ErrorIs(t, err, fs.ErrExist)
		assert.ErrorContains(t, err, late.Addr().String())
		assert.ErrorIs(t, errorOf(set.Add("", net.Addr, nil)), verbs.ErrInvalid)

		require.NoError(t, set.Remove("late"))
		assert.Nil(t, set.Lookup("late"))
		assert.ErrorIs(t, set.Remove("late"), fs.ErrNotExist)
		again := must(set.Add("late", late.Addr().String(), &verbs.Config{Network: net.Network}))
		require.NoError(t, late.Close())
		assert.Same(t, again, set.Lookup("late"), "closing the old one leaves the new alone")
		require.NoError(t, again.Close())
		assert.Equal(t, []string{"+late", "-late", "+late", "-late"}, []string{<-news, <-news, <-news, <-news})

		stop()
		removed := make(chan *verbs.Device)
		set.Watch(verbs.Watcher{Removed: func(d *verbs.Device) { removed <- d }})
		require.NoError(t, set.Close())
		assert.Same(t, early, <-removed)
		time.Sleep(time.Millisecond) // in virtual time, until every goroutine has run
		assert.Empty(t, news)
		assert.Empty(t, set.List())
	})
}

func TestRemovalUnderTraffic(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		set, add := newSet(t, net)
		a := rig.EndOn(t, net, add("a"), rig.Options{Size: 9000, CQDepth: 64, QP: verbs.QPConfig{MaxSendWR: 8, MaxRecvWR: 1}})
		b := rig.NewEnd(t, net, rig.Options{})
		srq := must(a.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 1}))
		rig.Connect(t, a.QP, b.QP)
		a.Recv(1 << 40)

		var wg sync.WaitGroup
		wg.Go(func() {
			b.Await("rcvd_pkts", 30)
			assert.NoError(t, set.Remove("a"))
		})
		// Every request that was accepted completes, in order.
		var posted, completed uint64
		var err error
		for received := false; err == nil || completed < posted || !received; {
			if err == nil && posted-completed < 8 {
				// The last of each hundred waits for ever, or for the removal.
				op := map[bool]verbs.Op{false: verbs.OpWrite, true: verbs.OpSend}[posted%100 == 99]
				err = a.QP.PostSend(a.WR(posted, op, 9000, b))
				if err == nil {
					posted++
				}
			} else if wc := a.Next(); wc.Queue == verbs.RecvQueue {
				received = assert.ErrorIs(t, wc.Err(), verbs.ErrRemoved)
			} else {
				require.Equal(t, completed, wc.ID)
				completed++
			}
		}
		wg.Wait()
		assert.ErrorContains(t, a.Event(verbs.EventDeviceFatal).Cause, `device "a" has been removed`)
		for _, err := range []error{err, srq.PostRecv(verbs.RecvWR{}), errorOf(a.Dev.AllocPD(nil)), a.QP.Modify(verbs.QPAttr{}, verbs.AttrState)} {
			assert.ErrorIs(t, err, verbs.ErrRemoved)
			assert.ErrorIs(t, err, syscall.ENODEV)
		}
		require.NoError(t, a.QP.Drain(t.Context()))
		for _, closer := range []func() error{a.QP.Close, srq.Close, a.MR.Close, a.CQ.Close, a.PD.Close, a.Dev.Close} {
			require.NoError(t, closer())
		}
	})
}

// Adding an rxe device called a client that slept with the registry's locks held.
func TestBlockedClientStallsNothing(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		set, add := newSet(t, net)
		release, news := make(chan struct{}), make(chan string, 16)
		set.Watch(verbs.Watcher{
			Added: func(d *verbs.Device) {
				switch d.Name() {
				case "slow":
					news <- "blocked"
					<-release
				case "busy": // calls verbs and the set, and takes its own device away
					assert.NoError(t, must(d.AllocPD(nil)).Close())
					assert.NoError(t, add("nested").Close())
					set.Watch(verbs.Watcher{})()
					assert.NoError(t, set.Remove("busy"))
				}
			},
			Removed: func(d *verbs.Device) {
				assert.NoError(t, d.Close())
				news <- "-" + d.Name()
			},
		})
		add("slow")
		require.Equal(t, "blocked", <-news)
		add("busy")
		assert.ElementsMatch(t, []string{"-nested", "-busy"}, []string{<-news, <-news})
		require.NoError(t, set.Remove("slow"))
		assert.Empty(t, news, "its removal waits for its addition")
		close(release)
		assert.Equal(t, "-slow", <-news)
	})
}

// About a thousand further attempts to add that device were each refused.
func TestOneOfAThousandAddsWins(t *testing.T) {
	descriptors := func() int {
		open, _ := os.ReadDir("/proc/self/fd") // none, off Linux
		return len(open)
	}
	rig.Everywhere(t, func(t *testing.T, net rig.Net) {
		set, add := newSet(t, net)
		probe := add("probe")
		addr, goroutines, files := probe.Addr().String(), rig.Goroutines(), descriptors()
		require.NoError(t, probe.Close())
		var told atomic.Int32
		set.Watch(verbs.Watcher{Added: func(*verbs.Device) { told.Add(1) }})

		var wg sync.WaitGroup
		failures := make([]error, scaled(1000, 100))
		for i := range failures {
			wg.Go(func() { _, failures[i] = set.Add(fmt.Sprint("rxe", i), addr, &verbs.Config{Network: net.Network}) })
		}
		wg.Wait()
		require.Len(t, set.List(), 1)
		winner := set.List()[0].Name()
		for i, err := range failures {
			if fmt.Sprint("rxe", i) == winner {
				require.NoError(t, err)
				continue
			}
			require.ErrorIs(t, err, fs.ErrExist)
			require.ErrorContains(t, err, fmt.Sprintf("device %q has that address", winner))
		}
		assert.LessOrEqual(t, descriptors(), files)
		for start := time.Now(); told.Load() == 0 || rig.Goroutines() > goroutines; time.Sleep(time.Millisecond) {
			require.Less(t, time.Since(start), rig.LongestWait, "goroutines are left")
		}
		assert.EqualValues(t, 1, told.Load())
	})
}

func TestHolderOnAnotherNetworkIsOnlyASuspect(t *testing.T) {
	type uncomparable struct {
		transport.Network
		_ []int
	}
	here, there := uncomparable{Network: sim.New(nil)}, uncomparable{Network: sim.New(nil)}
	var set verbs.DeviceSet
	defer set.Close()
	must(set.Add("elsewhere", "10.0.0.1", &verbs.Config{Network: there}))
	rig.NewEnd(t, rig.Net{Network: here, Addr: "10.0.0.1"}, rig.Options{})
	assert.ErrorContains(t, errorOf(set.Add("new", "10.0.0.1", &verbs.Config{Network: here})), "if its network is the same")
}
