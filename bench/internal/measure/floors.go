package measure

import (
	"errors"
	"sync/atomic"
)

// The floors measure what the machine and the Go runtime charge for work that no
// userspace RoCE stack can avoid. They use nothing of goroce.

// OffloadedPacket is the payload of a packet of the floor udp_4k_gso_iovec_roce.
const OffloadedPacket = 4096

// memmove reads the clock after each copy, so it suits large sizes only.
func memmove(e *env) Result {
	e.src, e.dst = make([]byte, e.Spec.Size), make([]byte, e.Spec.Size)
	return e.measure(work{run: inBatches(1, func() error {
		copy(e.dst, e.src)
		return nil
	})})
}

// chanPingPong counts hand-offs between two goroutines on unbuffered channels.
func chanPingPong(e *env) Result {
	const tripsPerCount = 256
	ping, pong := make(chan int), make(chan int)
	defer close(ping)
	go func() {
		for v := range ping {
			pong <- v
		}
	}()
	return e.measure(work{run: inBatches(2*tripsPerCount, func() error {
		for i := range tripsPerCount {
			ping <- i
			if <-pong != i {
				return errors.New("a channel returned the wrong number")
			}
		}
		return nil
	})})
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

// lockFreeKeyCheck counts the checks of one goroutine, while another checks the same key.
func lockFreeKeyCheck(e *env) Result {
	const key, pd, base = 0x0742, 3, 1 << 30
	t := new(keyTable)
	t[key>>8].Store(&region{key: key, pd: pd, access: 7, base: base, length: 1 << 20})
	check := func() error {
		for i := range uint64(probesPerCount) {
			if !t.allows(key, pd, 2, base+i, probeSize) {
				return errors.New("the key check refused a valid access")
			}
		}
		return nil
	}
	return e.measure(work{run: e.countChecks(check, check)})
}
