package observe

import (
	"bytes"
	"runtime"
)

// goroutine returns the start of the caller's stack trace, such as "goroutine 7 ".
func goroutine() string {
	var trace [40]byte
	id, _, _ := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte("["))
	return string(id)
}

func (a *Auditor) noteGoroutine() {
	if a.firstGoroutine != "" && !a.severalGoroutines.Load() && goroutine() != a.firstGoroutine {
		a.severalGoroutines.Store(true)
	}
}

// WatchGoroutines has the auditor note a [Verb] called by any goroutine but this one,
// at the cost of a stack trace for each call. It must come before the first device.
func (a *Auditor) WatchGoroutines() { a.firstGoroutine = goroutine() }

// SeveralGoroutines reports whether there has been such a call.
func (a *Auditor) SeveralGoroutines() bool { return a.severalGoroutines.Load() }
