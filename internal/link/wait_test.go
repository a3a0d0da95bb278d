package link

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSleepersWakeOneAtATime(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		flag := NewFlag()
		var woken atomic.Int32
		for range 3 {
			go func() {
				f.Sleep(t.Context(), &flag)
				woken.Add(1)
			}()
		}
		for want := range 4 {
			synctest.Wait()
			assert.EqualValues(t, want, woken.Load())
			flag.Set(true)
		}
		f.Sleep(t.Context(), &flag) // returns, since the flag is set
	})
}

func TestASleepEndsWithItsContext(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		f.Sleep(ctx, new(Flag))
		assert.Equal(t, time.Hour, f.Now().Sub(0))
		assert.False(t, f.Await(ctx, nil))
	})
}

func TestASpinLastsWhilePacketsMoveButNotForEver(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		flag, received := NewFlag(), 0
		f.Spin(&flag) // returns, since nothing moves

		const last = 1000
		f.onReceive = func(*Packet) {
			received++
			f.outbox = append(f.outbox, []Packet{packet(toSelf, 0)})
			flag.Set(received >= last && received < last+8)
		}
		f.post(packet(toSelf, 0))
		f.Spin(&flag)
		assert.Equal(t, last, received, "each poll has sent eight")
		f.Spin(new(Flag))
		assert.Equal(t, last+8*longestSpin, received)
	})
}

func TestALoopOfEmptyPollsNapsEverLonger(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		nap := func() time.Duration {
			before := f.Now()
			f.BackOff(new(Flag))
			return f.Now().Sub(before)
		}
		spin := func(why string) {
			for range napAfter {
				assert.Zero(t, nap(), why)
			}
			assert.Equal(t, shortestNap, nap(), why)
		}
		spin("at first")
		for f.Now().Sub(0) < time.Second {
			assert.Equal(t, min(max(f.Now().Sub(0)/8, shortestNap), longestNap), nap())
		}

		time.Sleep(spinGap)
		assert.Zero(t, nap(), "a caller that pauses is not spinning")
		f.Found()
		spin("after a find")
		f.post(packet(toB, 1))
		assert.Zero(t, nap())
		spin("after a packet")
	})
}
