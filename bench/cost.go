package main

import (
	"runtime"
	"time"

	"github.com/goroce/goroce/verbs"
)

// A cost is what a process has spent.
type cost struct {
	Allocs uint64 // heap objects
	Resent uint64 // request packets
	CPU    time.Duration
}

func (c *cost) add(d cost) {
	c.Allocs, c.Resent, c.CPU = c.Allocs+d.Allocs, c.Resent+d.Resent, c.CPU+d.CPU
}

// costSoFar begins a count of what this process and the device of e spend. The
// readings nest, so that none counts the making of another.
func costSoFar(e end) (c cost) {
	c.Resent = resentBy(e)
	c.Allocs = mallocs()
	c.CPU = cpuTime()
	return c
}

// costSince ends the count.
func costSince(before cost, e end) (c cost) {
	c.CPU = cpuTime() - before.CPU
	c.Allocs = mallocs() - before.Allocs
	c.Resent = resentBy(e) - before.Resent
	return c
}

func resentBy(e end) uint64 {
	if d, ok := e.(interface{ resent() uint64 }); ok {
		return d.resent()
	}
	return 0
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func resentPackets(dev *verbs.Device) uint64 { return dev.Counters()["resent_pkts"] }
