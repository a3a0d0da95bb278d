package main

import "runtime"

// countGoroutines stops the world, for some microseconds. runtime.NumGoroutine does
// not, and includes those that have ended while the collector frees their stacks.
func countGoroutines() int {
	n, _ := runtime.GoroutineProfile(make([]runtime.StackRecord, 1)) // too short to be filled
	return n
}

// sampleGoroutines is for use while a clock runs. It counts exactly only if there
// seem to be more than the connect test itself starts.
func (h *host) sampleGoroutines() int {
	const others = 8
	if n := runtime.NumGoroutine(); n <= h.idleGoroutines+dialWorkers+others {
		return n
	}
	return countGoroutines()
}
