package ibcm

import (
	"log/slog"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/observe/trace"
)

// The events have the names and fields of the tracepoints in Linux's ib_cm. As
// there, a send shows the state that it leaves, and timers' resends are not traced.

func (a *Manager) emit(name string, attrs ...slog.Attr) {
	if a.tracer.On(trace.Control) {
		a.tracer.Emit(trace.Control, name, attrs...)
	}
}

func localID(n uint32) slog.Attr  { return slog.Uint64("local_id", uint64(n)) }
func remoteID(n uint32) slog.Attr { return slog.Uint64("remote_id", uint64(n)) }
func (s state) attr() slog.Attr   { return slog.String("state", string(s)) }

// noLAP is the only state of alternate paths.
var noLAP = slog.String("lap_state", "LAP_UNINIT")

// Trace emits the event of that name about c.
func (c *ID) Trace(name string) { c.traceWith(name, noLAP) }

// traceWith is Trace for an event that ends with another field.
func (c *ID) traceWith(name string, last slog.Attr) {
	c.a.emit(name, localID(c.localID), remoteID(c.Heard.LocalID), c.state.attr(), last)
}

func (c *ID) traceREJ(reason Reason) {
	c.traceWith("icm_send_rej", slog.String("reason", reasons[reason].name))
}

// traceStray gives the IDs as they are in a message received.
func (a *Manager) traceStray(name string, m *mad.Message) {
	a.emit(name, localID(m.LocalID), remoteID(m.RemoteID))
}
