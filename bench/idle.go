package main

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

const (
	// idleQPs are so many that a stream gives each a send queue of one entry.
	idleQPs = 1000
	// settling lets the devices' last timers run out before they count as idle.
	settling = 100 * time.Millisecond
)

func idleSpec() spec {
	s := verbsSpec("idle", netUDP, 64, 1)
	s.QPs = idleQPs
	return s
}

// An idler is the client of the idle test: that of write_bw, with a note of the
// heap from before it had QPs.
type idler struct {
	*streamer
	bareHeap int64
}

func newIdler(s spec, network transport.Network) (client, error) {
	w := newWindow(s)
	sh := streamShape(verbs.OpWrite, w)
	d, err := openBareDevice(s, network, sh)
	if err != nil {
		return nil, err
	}
	i := &idler{streamer: newStreamer(d, verbs.OpWrite, w)}
	i.bareHeap = liveHeap()
	if err := d.addQPs(s, sh); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return i, nil
}

func liveHeap() int64 {
	runtime.GC()         // empties sync.Pools in the second collection
	debug.FreeOSMemory() // leaves the scavenger nothing to do later
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// runIdle leaves the devices alone for d. A verified WRITE on each QP comes
// before, so that none is cheap for never having been used, and another after.
func (t *trial) runIdle(ctx context.Context, d time.Duration) (idleResult, error) {
	r := idleResult{spec: t.spec}
	if err := t.open(ctx); err != nil {
		return r, err
	}
	if err := t.round(ctx, 0, new(tally)); err != nil {
		return r, err
	}
	r.HeapPerQP = (liveHeap() - t.client.(*idler).bareHeap) / int64(t.spec.QPs)

	if err := sleep(ctx, min(d, settling)); err != nil {
		return r, err
	}
	if err := t.server.begin(ctx, 0); err != nil {
		return r, err
	}
	before, start := costSoFar(t.client), time.Now()
	if err := sleep(ctx, d); err != nil {
		return r, err
	}
	client, elapsed := costSince(before, t.client), time.Since(start)
	server, err := t.server.finish(ctx, 0)
	if err != nil {
		return r, err
	}
	r.IdleS = *figure(elapsed.Seconds())
	r.ClientCPU, r.ServerCPU = client.CPU.Microseconds(), server.CPU.Microseconds()
	return r, t.round(ctx, 0, new(tally))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// An idleResult is the spec of an idle test and its figures.
type idleResult struct {
	spec
	IdleS     float64 `json:"idle_s"`
	ClientCPU int64   `json:"client_cpu_us"`
	ServerCPU int64   `json:"server_cpu_us"`
	HeapPerQP int64   `json:"heap_bytes_per_qp"`
}

func (idleResult) heading() string {
	return idleRow("test", "QPs", "idle s", "client CPU µs", "server CPU µs", "heap B/QP")
}

func (r idleResult) rows() string {
	return idleRow(r.Test, r.QPs, cell(&r.IdleS), r.ClientCPU, r.ServerCPU, r.HeapPerQP)
}

func idleRow(cells ...any) string { return line("%-10s %6v %8s %14v %14v %10v", cells...) }
