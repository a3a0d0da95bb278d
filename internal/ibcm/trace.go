package ibcm

import (
	"log/slog"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/observe/trace"
)

// The events have the names and fields of the tracepoints in Linux's ib_cm. As
// there, a send shows the state that it leaves, and timers' resends are not traced.

func (a *Manager) tracing() bool { return a.tracer.On(trace.Control) }

func (a *Manager) emit(name string, attrs ...slog.Attr) {
	a.tracer.Emit(trace.Control, name, attrs...)
}

func localID(n uint32) slog.Attr  { return slog.Uint64("local_id", uint64(n)) }
func remoteID(n uint32) slog.Attr { return slog.Uint64("remote_id", uint64(n)) }
func (s state) attr() slog.Attr   { return slog.String("state", string(s)) }

// noLAP is the only state of alternate paths.
var noLAP = slog.String("lap_state", "LAP_UNINIT")

// Trace emits the event of that name about c.
func (c *ID) Trace(name string) {
	switch {
	case !c.a.tracing():
	case name == "icm_rep_unknown_err":
		c.a.emit(name, localID(c.localID), remoteID(c.remoteID), c.state.attr())
	default:
		c.a.emit(name, localID(c.localID), remoteID(c.remoteID), c.state.attr(), noLAP)
	}
}

func (c *ID) traceREJ(reason Reason) {
	if c.a.tracing() {
		c.a.emit("icm_send_rej", localID(c.localID), remoteID(c.remoteID), c.state.attr(), slog.String("reason", reasons[reason].name))
	}
}

func (c *ID) traceSendError() {
	if c.a.tracing() {
		c.a.emit("icm_mad_send_err", localID(c.localID), remoteID(c.remoteID), c.state.attr(),
			slog.String("completion_status", "RESP_TIMEOUT_ERR"))
	}
}

// traceStray gives the IDs as they are in a message received.
func (a *Manager) traceStray(name string, m *mad.Message) {
	if a.tracing() {
		a.emit(name, localID(m.LocalID), remoteID(m.RemoteID))
	}
}

func (a *Manager) traceRemote(name string, m *mad.Message) {
	if a.tracing() {
		a.emit(name, remoteID(m.RemoteID))
	}
}

func (a *Manager) traceNoListener(m *mad.Message) {
	if a.tracing() {
		a.emit("icm_no_listener_err", localID(0), remoteID(m.LocalID), idle.attr(), noLAP)
	}
}
