package link

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// A fakeSocket takes a microsecond of virtual time over each read, or the reader would spin for ever.
type fakeSocket struct {
	fakePort
	closed, readable chan struct{}
	alarm            *time.Timer
	watched          atomic.Bool
	reads            atomic.Int32

	mu              sync.Mutex
	arrived, inHand []Packet
}

func onSocket(t *testing.T, test func(*testing.T, *fixture, *fakeSocket)) {
	synctest.Test(t, func(t *testing.T) {
		s := &fakeSocket{closed: make(chan struct{}), readable: make(chan struct{}, 1), alarm: time.NewTimer(time.Hour)}
		s.alarm.Stop()
		s.watched.Store(true)
		test(t, newFixture(t, func(f *fixture) *Link {
			s.f = f
			return NewSocketLink(s, Info{Addr: ownAddr})
		}), s)
	})
}

func (s *fakeSocket) arrive(packets ...Packet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrived = append(s.arrived, packets...)
	if s.watched.Load() && len(s.arrived) > 0 && len(s.readable) == 0 {
		s.readable <- struct{}{}
	}
}

func (s *fakeSocket) Read() bool {
	s.reads.Add(1)
	time.Sleep(time.Microsecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inHand, s.arrived = s.arrived, nil
	return len(s.inHand) > 0
}

func (s *fakeSocket) Deliver(now Instant) (n int) {
	n = len(s.inHand)
	if n > 0 {
		s.f.Deliver(now, s.inHand)
	}
	s.inHand = nil
	return n
}

func (s *fakeSocket) Sleep() {
	select {
	case <-s.closed:
	case <-s.readable:
	case <-s.alarm.C:
	}
}

func (s *fakeSocket) Watch(on bool) error {
	s.watched.Store(on)
	s.arrive()
	return nil
}

func (s *fakeSocket) SetAlarm(at time.Time) {
	s.alarm.Stop()
	if !at.IsZero() {
		s.alarm.Reset(time.Until(at))
	}
}

func (s *fakeSocket) Wait(time.Duration) {}
func (s *fakeSocket) Awake()             {}

func (s *fakeSocket) Close() error {
	close(s.closed)
	return nil
}

// takeOver has the test's goroutine become the one that reads, by polling a packet before the reader's wakes.
func takeOver(f *fixture, s *fakeSocket) {
	s.mu.Lock()
	s.arrived = []Packet{packet(toSelf, 0)}
	s.mu.Unlock()
	f.Poll()
	f.expect("the poller reads", "receive 0")
	assert.False(f.t, s.watched.Load(), "packets wake nobody while the program polls")
}

func TestTheGoroutineServesASocketThatNobodyPolls(t *testing.T) {
	onSocket(t, func(t *testing.T, f *fixture, s *fakeSocket) {
		sleep(time.Second)
		s.arrive(packet(toSelf, 1))
		sleep(tick / 2)
		f.expect("a packet wakes it", "receive 1")
		assert.Greater(t, s.reads.Load(), int32(linger/time.Microsecond), "it lingers for the next")

		before := s.reads.Load()
		sleep(time.Hour)
		assert.Equal(t, before, s.reads.Load(), "an idle device does nothing")
		f.change(func() { f.timerAt = Instant(2 * time.Hour) })
		sleep(time.Hour)
		f.expect("a deadline wakes it", "expire at 2h0m0s")
	})
}

func TestTheGoroutineTakesOverWithinATickOfTheLastPoll(t *testing.T) {
	onSocket(t, func(t *testing.T, f *fixture, s *fakeSocket) {
		takeOver(f, s)
		s.arrive(packet(toSelf, 1))
		sleep(tick / 2)
		f.expect("the poller may come back")
		sleep(tick)
		f.expect("it has not", "receive 1")
		assert.True(t, s.watched.Load())
	})
}

func TestAPollerThatSleepsHandsOverAtOnce(t *testing.T) {
	onSocket(t, func(t *testing.T, f *fixture, s *fakeSocket) {
		takeOver(f, s)
		flag, start := NewFlag(), f.Now()
		f.onReceive = func(*Packet) { flag.Set(true) }
		s.arrive(packet(toSelf, 1))
		f.Sleep(t.Context(), &flag)
		assert.Equal(t, time.Microsecond, f.Now().Sub(start), "one read")
		sleep(tick)
	})
}

func TestABurstOfPostsLeavesWithTheNextPollOrTick(t *testing.T) {
	for name, later := range map[string]func(*fixture){
		"poll": (*fixture).Poll,
		"tick": func(*fixture) { sleep(tick + tick/2) },
	} {
		t.Run(name, func(t *testing.T) {
			onSocket(t, func(_ *testing.T, f *fixture, s *fakeSocket) {
				takeOver(f, s)
				for n := range uint32(5) {
					f.Ring(f.doorbell(n))
				}
				f.expect("the first three leave at once", "send 0", "send 1", "send 2")
				later(f)
				f.expect("the rest were gathered", "send 3", "send 4")
			})
		})
	}
}
