// Package floors measures what the machine and the Go runtime charge for work
// that no userspace RoCE stack can avoid. Each function runs for about the time
// that it is given, and uses nothing of goroce.
package floors

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// nsPerOp calls loop, which must do n operations, with n growing so that the
// clock is read rarely.
func nsPerOp(d time.Duration, loop func(n int)) float64 {
	loop(1)
	ops, start := 0, time.Now()
	for n := 1; ; {
		loop(n)
		ops += n
		elapsed := time.Since(start)
		if elapsed >= d {
			return float64(elapsed) / float64(ops)
		}
		if elapsed < d/16 {
			n *= 2
		}
	}
}

// ChanPingPong returns the nanoseconds of one hand-off between two goroutines
// on an unbuffered channel.
func ChanPingPong(d time.Duration) (ns float64, err error) {
	ping, pong := make(chan int), make(chan int)
	defer close(ping)
	go func() {
		for v := range ping {
			pong <- v
		}
	}()
	ns = nsPerOp(d, func(n int) {
		for i := range n {
			if ping <- i; <-pong != i {
				err = errors.New("a channel returned the wrong number")
			}
		}
	})
	return ns / 2, err
}

type region struct {
	key, pd, access uint32
	base, length    uint64
}

// A keyTable is the least that checks a key: one atomic load and the comparisons.
type keyTable [256]atomic.Pointer[region]

// allows is a real call, as the library's check is.
//
//go:noinline
func (t *keyTable) allows(key, pd, access uint32, addr, n uint64) bool {
	r := t[byte(key>>8)].Load()
	return r != nil && r.key == key && r.pd == pd && r.access&access == access &&
		addr >= r.base && n <= r.length && addr-r.base <= r.length-n
}

// KeyCheck returns the nanoseconds of a lock-free key check, as each of two
// goroutines sees it when both use one key.
func KeyCheck(d time.Duration) (ns float64, err error) {
	const key, pd, base = 0x0742, 3, 1 << 30
	t := new(keyTable)
	t[key>>8].Store(&region{key: key, pd: pd, access: 7, base: base, length: 1 << 20})
	var running sync.WaitGroup
	var each [2]float64
	var refused atomic.Bool
	for g := range each {
		running.Go(func() {
			each[g] = nsPerOp(d, func(n int) {
				for i := range n {
					if !t.allows(key, pd, 2, base+uint64(i&0xffff), 64) {
						refused.Store(true)
					}
				}
			})
		})
	}
	if running.Wait(); refused.Load() {
		return 0, errors.New("the key check refused a valid access")
	}
	return (each[0] + each[1]) / 2, nil
}

// PacketSize is the payload of a packet of [OffloadedStream].
const PacketSize = 4096
