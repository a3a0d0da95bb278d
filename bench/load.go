package main

import (
	"sync"
	"time"
)

// freeCores returns how much CPU two spinning goroutines get, which is 2 on an idle
// host. It takes no longer than a measurement.
func (g *rig) freeCores() float64 {
	spin := min(g.duration, 100*time.Millisecond) // many of the scheduler's slices
	var spinning sync.WaitGroup
	before, start := cpuTime(), time.Now()
	for range 2 {
		spinning.Go(func() {
			for time.Since(start) < spin {
			}
		})
	}
	spinning.Wait()
	return float64(cpuTime()-before) / float64(time.Since(start))
}

// warnIfBusy speaks up when ratios would flatter goroce. Floors and peers spin
// without ever yielding, so sharing a core slows them a hundredfold.
func (j *journal) warnIfBusy(free float64) {
	if free < 1.6 {
		j.say("only %.1f cores are free: floors and peers need two, so do not trust these ratios", free)
	}
}
