package link

import (
	"sync"
	"sync/atomic"
)

// A Gate is the lock around an engine. Whoever has work runs it: a caller that
// finds the gate taken leaves a mark and returns, and the holder looks for the
// mark after letting go.
type Gate struct {
	// Turn does the work that was marked. It runs with the gate held.
	Turn func()
	// HandOff arranges for another goroutine to pass through the gate soon.
	// It runs without the gate, when a holder has done enough for others.
	HandOff func()

	mu      sync.Mutex
	waiting atomic.Int32 // goroutines in Lock, which go before TryLock
	marked  atomic.Bool

	passive bool
	state   sync.Mutex // if passive, it is held with mu, and is all that inspect takes
}

// inspect calls f while nobody else holds the gate.
func (g *Gate) inspect(f func()) {
	var lock sync.Locker = g
	if g.passive {
		lock = &g.state
	}
	lock.Lock()
	defer lock.Unlock()
	f()
}

func (g *Gate) entered() bool {
	if g.passive {
		g.state.Lock()
	}
	return true
}

func (g *Gate) leave() {
	if g.passive {
		g.state.Unlock()
	}
	g.mu.Unlock()
}

// turnsForOthers bounds how long busy posters can keep one caller in Unlock.
const turnsForOthers = 16

// Lock waits for the gate.
func (g *Gate) Lock() {
	if g.TryLock() {
		return
	}
	g.waiting.Add(1)
	g.mu.Lock()
	g.waiting.Add(-1)
	g.entered()
}

// TryLock takes the gate if it is free and nobody waits for it.
func (g *Gate) TryLock() bool { return !g.Wanted() && g.mu.TryLock() && g.entered() }

// Wanted reports whether a goroutine waits in Lock.
func (g *Gate) Wanted() bool { return g.waiting.Load() != 0 }

// Unlock lets go, and then does the work that others marked meanwhile.
func (g *Gate) Unlock() {
	if g.Wanted() && g.marked.Swap(false) {
		g.Turn() // or a stream of waiters would each leave it to the next
	}
	for range turnsForOthers {
		g.leave()
		if !g.marked.Load() || !g.TryLock() {
			return
		}
		g.marked.Store(false)
		g.Turn()
	}
	g.leave()
	if g.marked.Load() {
		g.HandOff()
	}
}

// Kick has Turn run: now if the gate is free, else when its holder lets go.
func (g *Gate) Kick() {
	if !g.TryLock() {
		g.marked.Store(true)
		if !g.TryLock() { // the holder may have left before the mark was made
			return
		}
		g.marked.Store(false)
	}
	g.Turn()
	g.Unlock()
}
