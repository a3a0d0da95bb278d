//go:build linux && (amd64 || arm64)

// Package core has what the verbs, rdma_cm and sysfs of a host share, as Linux's ib_core does: the
// lock, the devices, and the pipes that carry events.
package core

import (
	"fmt"
	"sync"
	"time"
)

// A Host has the one lock that guards all of a host's objects. It is taken before a device's gate.
type Host struct {
	sync.Mutex
	Dir     string            // stands for /sys
	Report  func(line string) // never blocks
	Running sync.WaitGroup    // goroutines that end once the pipes are closed

	queueMu sync.Mutex // taken last
	queued  []func()   // has arisen under a device's gate, and needs the host's lock
}

// Reportf is Report with a format.
func (h *Host) Reportf(format string, args ...any) { h.Report(fmt.Sprintf(format, args...)) }

// Later has f called with the host's lock, after all that was given before it. It may be
// called with any lock held.
func (h *Host) Later(f func()) {
	h.queueMu.Lock()
	defer h.queueMu.Unlock()
	h.queued = append(h.queued, f)
	if len(h.queued) == 1 {
		go func() {
			h.Lock()
			defer h.Unlock()
			h.RunQueued()
		}()
	}
}

// After calls Later once d has passed.
func (h *Host) After(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() { h.Later(f) })
}

// RunQueued does now what Later has been given. The host's lock is held.
func (h *Host) RunQueued() {
	h.queueMu.Lock()
	work := h.queued
	h.queued = nil
	h.queueMu.Unlock()
	for _, f := range work {
		f()
	}
}
