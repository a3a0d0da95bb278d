package link

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// doorbell returns one that has the engine send a packet.
func (f *fixture) doorbell(n uint32) *Doorbell {
	return &Doorbell{Tail: new(atomic.Uint32), OnRing: func(uint32) {
		f.outbox = append(f.outbox, []Packet{packet(toB, n)})
		f.Schedule()
	}}
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestAPosterDoesTheSending(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.Ring(f.doorbell(1))
		f.expect("the gate was free", "send 1")
	})
}

func TestTheHolderOfTheGateAnswersDoorbells(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.Lock()
		f.Ring(f.doorbell(1))
		f.Ring(f.doorbell(2))
		f.driver.Settle(0)
		assert.Empty(t, f.events, "a clock that runs the past must not find the posts")
		f.Unlock()
		f.expect("in the order rung", "send 1", "send 2")
	})
}

func TestFlushSendsOneBatchOfWhatWasPosted(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.Lock()
		defer f.Unlock()
		f.Ring(f.doorbell(1))
		f.Ring(f.doorbell(2))
		f.Flush()
		assert.Equal(t, []string{"send 1"}, f.events)
	})
}

func TestALongTurnIsCutShortAndFinishedLater(t *testing.T) {
	for name, later := range map[string]func(*fixture){
		"by a poll":    (*fixture).Poll,
		"by the alarm": func(*fixture) { sleep(time.Nanosecond) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(_ *testing.T, f *fixture) {
				f.change(func() {
					for n := range uint32(10) {
						f.outbox = append(f.outbox, []Packet{packet(toB, n)})
					}
				})
				f.expect("a turn has eight batches", "send 0", "send 1", "send 2", "send 3", "send 4", "send 5", "send 6", "send 7")
				later(f)
				f.expect("the rest", "send 8", "send 9")
			})
		})
	}
}

func TestTheAlarmFollowsTheEnginesDeadline(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.change(func() { f.timerAt = f.Now().Add(time.Hour) })
		f.change(func() { f.timerAt = f.Now().Add(time.Second) })
		sleep(time.Second - 1)
		f.expect("it is too early")
		sleep(1)
		f.expect("the deadline was brought forward", "expire at 1s")

		f.change(func() { f.timerAt = f.Now().Add(time.Second) })
		f.change(func() { f.timerAt = f.Now().Add(time.Minute) })
		sleep(time.Hour)
		f.expect("the deadline was put off", "expire at 1m1s")
	})
}

func TestTimersWaitUntilThePortIsDrained(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.change(func() { f.timerAt, f.drainAt = f.Now().Add(time.Second), f.Now().Add(3*time.Second) })
		sleep(4 * time.Second)
		f.expect("the port said when to ask again", "expire at 3s")

		f.change(func() { f.timerAt, f.drainAt = f.Now().Add(time.Second), f.Now().Add(time.Hour) })
		sleep(2 * time.Second)
		f.change(func() { f.Drained(f.Now()) })
		f.expect("the port was done sooner", "expire at 6s")
	})
}

func TestAClosedLinkCallsNoEngine(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.change(func() { f.timerAt = f.Now().Add(time.Second) })
		require.NoError(t, f.Close())
		f.Ring(f.doorbell(1))
		f.change(func() { f.Deliver(f.Now(), []Packet{packet(toSelf, 2)}) })
		sleep(time.Hour)
		f.expect("no timer, post or packet reaches it")
	})
}

func TestPacketsToItselfAreDeliveredAndNothingNests(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.onReceive = func(*Packet) { f.outbox = append(f.outbox, []Packet{packet(toB, 9)}) }
		f.post(packet(toB, 1), packet(toSelf, 2), packet(toC, 3))
		f.expect("the answer to 2 waits for the end of the batch", "send 1", "receive 2", "send 3", "send 9")
	})
}

func TestAnInvalidationOfItsOwnEndsTheBorrowingOfABatch(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		memory := []byte("old")
		invalidation, later := packet(toSelf, 1), packet(toB, 2)
		invalidation.Op, later.Payload = wire.SendOnlyInv, memory
		f.onReceive = func(*Packet) { copy(memory, "new") }
		f.post(invalidation, later)
		f.expect("the program may reuse the memory at once", "receive 1", "send 2old")
	})
}

func TestADamagedPacketIsDroppedAsOnASocket(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		const bitOfThePSN = 8 * 11
		damaged := packet(toSelf, 2)
		damaged.Damage = bitOfThePSN
		f.post(packet(toSelf, 1), damaged, packet(toSelf, 3))
		f.expect("its neighbours are unharmed", "receive 1", "receive 3")
		assert.EqualValues(t, 1, f.Counters.Load(stats.DropICRC))
	})
}
