package link

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/stats"
)

func TestAFlowWithoutRoomWaitsInOrderAndHoldsUpNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.refusals[toB.Dst] = syscall.EAGAIN
		first := packet(toB, 1)
		first.Payload = []byte("old")
		f.post(first, packet(toC, 2), packet(toB, 3))
		f.expect("only B is blocked", "blocked 10.0.0.2", "send 2")
		copy(first.Payload, "new")

		sleep(time.Minute)
		f.expect("a full socket is waited for without limit")
		f.change(func() {
			clear(f.refusals)
			f.outbox = [][]Packet{{packet(toB, 4)}}
		})
		sleep(longestRetry)
		f.expect("the backlog has copies, and is not overtaken", "send 1old", "send 3", "send 4", "unblocked 10.0.0.2")
		assert.Zero(t, f.Counters.Load(stats.SendErrors))
	})
}

func TestRoomEndsTheWaitAtOnce(t *testing.T) {
	inBubble(t, func(_ *testing.T, f *fixture) {
		f.refusals[toB.Dst] = syscall.EAGAIN
		f.post(packet(toB, 1))
		sleep(time.Second)
		f.change(func() {
			clear(f.refusals)
			f.HasRoom()
		})
		f.expect("no retry is awaited", "blocked 10.0.0.2", "send 1", "unblocked 10.0.0.2")
	})
}

func TestAQueueThatDropsEverythingIsGivenUpForAWhile(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.refusals[toB.Dst] = syscall.ENOBUFS
		f.post(packet(toB, 1), packet(toB, 2))
		sleep(longestDropping - time.Millisecond)
		f.expect("it may yet take them", "blocked 10.0.0.2")
		sleep(2 * longestRetry)
		f.expect("they are lost", "unblocked 10.0.0.2")
		assert.EqualValues(t, 2, f.Counters.Load(stats.SendErrorsBuffer))

		f.post(packet(toB, 3))
		f.expect("the next is not waited for")
		assert.EqualValues(t, 3, f.Counters.Load(stats.SendErrorsBuffer))
		sleep(dropPause)
		f.post(packet(toB, 4))
		f.expect("after the pause one is", "blocked 10.0.0.2")
	})
}

func TestABacklogIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		f.refusals[toB.Dst] = syscall.EAGAIN
		for n := range uint32(mostPerDest + 5) {
			f.post(packet(toB, n))
		}
		assert.EqualValues(t, 5, f.Counters.Load(stats.SendErrors))
	})
}

func TestAFailedSendIsCountedByItsCause(t *testing.T) {
	for errno, counter := range map[syscall.Errno]stats.Counter{
		syscall.ENETUNREACH: stats.SendErrorsRoute, syscall.EMSGSIZE: stats.SendErrorsSize, syscall.EPERM: stats.SendErrorsDenied,
	} {
		inBubble(t, func(t *testing.T, f *fixture) {
			lost := []Packet{packet(toB, 1), packet(toB, 2)}
			f.change(func() { f.FailSend(lost, errno) })
			f.expect("the engine is told once", "failed 10.0.0.2")
			assert.EqualValues(t, 2, f.Counters.Load(counter), errno)
			assert.ErrorIs(t, explain(&lost[0], errno), errno)
			assert.ErrorContains(t, explain(&lost[0], errno), "a packet of 16 bytes")
		})
	}
}
