// Package trace carries a device's trace events to a log/slog handler.
//
// Events arise under the engine's lock, where a handler must not block or call verbs. So
// they are queued, and a goroutine that lives only while there are some hands
// them over in order. If the queue overflows, an event says how many are missing, and where.
package trace

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/stats"
)

// The levels of events.
const (
	Control = slog.LevelDebug     // a few for each connection or failure
	Data    = slog.LevelDebug - 4 // some for each request
)

// backlog bounds the memory that a slow handler costs.
const backlog = 1 << 16

// A Tracer is safe for concurrent use. A nil one is off.
type Tracer struct {
	handler  slog.Handler
	counters *stats.Set

	mu              sync.Mutex
	progress        sync.Cond
	queue           fifo.Queue[slog.Record]
	queued, handled uint64
	dropped         uint64 // since the last event in the queue
	direct          bool
}

// New returns a tracer that writes to logger, or nil if that is nil.
func New(logger *slog.Logger, counters *stats.Set) *Tracer {
	if logger == nil {
		return nil
	}
	t := &Tracer{handler: logger.Handler(), counters: counters}
	t.progress.L = &t.mu
	return t
}

// On reports whether events of a level are wanted. Ask before building one.
func (t *Tracer) On(level slog.Level) bool { return t != nil && t.enabled(level) }

func (t *Tracer) enabled(level slog.Level) bool {
	return t.handler.Enabled(context.Background(), level)
}

// SetDirect has events handled as they arise, so that none is dropped. The handler must not call
// verbs, and the device waits for it.
func (t *Tracer) SetDirect() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.direct = true
}

// Emit may be called with any lock held. It blocks only after [Tracer.SetDirect].
func (t *Tracer) Emit(level slog.Level, name string, attrs ...slog.Attr) {
	r := slog.NewRecord(time.Now(), level, name, 0)
	r.AddAttrs(attrs...)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.direct:
		t.handle(r)
	case t.dropped > 0, t.queue.Len() == backlog:
		if t.dropped == 0 {
			t.queued++ // Sync waits for the event that will tell of the gap
		}
		t.dropped++
		t.counters.Inc(stats.TraceOverflows)
	default:
		if t.queued == t.handled {
			go t.deliver()
		}
		t.queued++
		t.queue.Push(r)
	}
}

func (t *Tracer) handle(r slog.Record) {
	_ = t.handler.Handle(context.Background(), r) // as a Logger does
}

func (t *Tracer) deliver() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.queue.Len() > 0 {
		r := t.queue.Pop()
		// A gap lasts until there is room for many events, or there would be nothing but gaps.
		if t.dropped > 0 && t.queue.Len() <= backlog/2 {
			t.endGap()
		}
		t.mu.Unlock()
		t.handle(r)
		t.mu.Lock()
		t.handled++
		t.progress.Broadcast()
	}
}

func (t *Tracer) endGap() {
	r := slog.NewRecord(time.Now(), slog.LevelWarn, "trace_overflow", 0)
	r.AddAttrs(slog.Uint64("dropped", t.dropped))
	t.queue.Push(r)
	t.dropped = 0
}

// Sync waits until the events so far have been handled, or ctx ends.
func (t *Tracer) Sync(ctx context.Context) {
	if t == nil {
		return
	}
	defer context.AfterFunc(ctx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.progress.Broadcast()
	})()
	t.mu.Lock()
	defer t.mu.Unlock()
	for end := t.queued; t.handled < end && ctx.Err() == nil; {
		t.progress.Wait()
	}
}
