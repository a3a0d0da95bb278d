package measure

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/goroce/goroce/verbs"
)

// IdleSpec is the one run of the idle test. With so many QPs, a stream gives each a
// send queue of one entry.
var IdleSpec = Spec{Test: "idle", Net: UDP, Size: 64, MTU: verbs.MTU4096, QPs: 1000, Chain: 1}

// settling lets the devices' last timers run out before they count as idle.
const settling = 100 * time.Millisecond

// idle leaves the devices alone for the duration. A verified WRITE on each QP comes
// before, so that none is cheap for never having been used, and another after.
func idle(e *env) Result {
	if e.isServer {
		return stream(e, verbs.OpWrite)
	}
	d, w := &device{env: e}, newWindow(e.Spec)
	writes := work{run: newStreamer(d, verbs.OpWrite, w).run}
	d.open(w.needs(e, verbs.OpWrite))
	bare := liveHeap()
	d.connect(w.needs(e, verbs.OpWrite))
	e.round(newMeter(e), 0, writes)
	heap := (liveHeap() - bare) / int64(e.Spec.QPs)

	time.Sleep(min(e.duration, settling))
	m := newMeter(e)
	e.round(m, e.duration, work{run: func(*meter) error {
		select {
		case <-time.After(e.duration):
		case <-e.ctx.Done():
		}
		return context.Cause(e.ctx)
	}})
	e.round(newMeter(e), 0, writes)
	return Result{Spec: e.Spec, Figures: Figures{
		"idle_s": Round(m.elapsed.Seconds()), "heap_bytes_per_qp": float64(heap),
		"client_cpu_us": float64(m.client.CPU.Microseconds()), "server_cpu_us": float64(m.server.CPU.Microseconds()),
	}}
}

func liveHeap() int64 {
	runtime.GC()         // empties sync.Pools in the second collection
	debug.FreeOSMemory() // leaves the scavenger nothing to do later
	return int64(memStats().HeapAlloc)
}
