package trace

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/stats"
)

// A handlerFunc takes every event, and the value of its one attribute.
type handlerFunc func(name string, value uint64)

func (handlerFunc) Enabled(context.Context, slog.Level) bool { return true }
func (h handlerFunc) WithAttrs([]slog.Attr) slog.Handler     { return h }
func (h handlerFunc) WithGroup(string) slog.Handler          { return h }

func (h handlerFunc) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		h(r.Message, a.Value.Uint64())
	}
	return nil
}

func TestEachGapIsReportedInItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var emitted, accounted, gaps uint64
		turn := make(chan struct{})
		tracer := New(slog.New(handlerFunc(func(name string, value uint64) {
			<-turn
			if name == "trace_overflow" {
				accounted += value
				gaps++
			} else if value == accounted {
				accounted++
			}
		})), new(stats.Set))
		// The handler is four times too slow. So the first gap begins after a third of backlog turns,
		// the second after backlog, and a third would after five thirds.
		for range backlog * 4 / 3 {
			for range 4 {
				tracer.Emit(Data, "event", slog.Uint64("number", emitted))
				emitted++
			}
			turn <- struct{}{}
		}
		close(turn)
		tracer.Sync(t.Context())
		require.Equal(t, emitted, accounted)
		assert.EqualValues(t, 2, gaps)
	})
}

func TestADirectTracerQueuesNothing(t *testing.T) {
	var handled uint64
	tracer := New(slog.New(handlerFunc(func(_ string, value uint64) { handled = value })), new(stats.Set))
	tracer.SetDirect()
	tracer.Emit(Data, "event", slog.Uint64("number", 7))
	assert.EqualValues(t, 7, handled)
}
