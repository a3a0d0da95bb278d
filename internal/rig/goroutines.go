package rig

import (
	"bytes"
	"runtime"
)

// Goroutines stops the world to count them. runtime.NumGoroutine includes those
// that have ended while the collector is freeing their stacks.
func Goroutines() int {
	stacks := make([]byte, 1<<20)
	return 1 + bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("\n\ngoroutine "))
}
