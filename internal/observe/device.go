// Package observe is the one implementation of [qp.Observer]. It turns what a QP does into
// trace events and into records for the misuse checks, and gives the QP the faults that a
// test has asked for.
package observe

import (
	"fmt"
	"log/slog"

	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/observe/jitter"
	"github.com/goroce/goroce/internal/trace"
	"github.com/goroce/goroce/qp"
)

// A Device observes the QPs and SRQs of one device. It is safe for concurrent use.
type Device struct {
	Tracer *trace.Tracer // nil without a logger
	Audit  *audit.Device // nil outside package verbstest

	// OnSend, if set, sees each send of an observed QP as it starts, with the gate held, and
	// may fail it. Set it before the first QP is made.
	OnSend func() *qp.Fault

	protocol *qp.Device
	jitter   *jitter.Device // or nil
	holding  bool           // guarded by the gate
}

// New returns the observer of a device. The tracer and the record may be nil.
func New(protocol *qp.Device, tracer *trace.Tracer, record *audit.Device) *Device {
	return &Device{Tracer: tracer, Audit: record, protocol: protocol, jitter: link.LayerOf[*jitter.Device](protocol.Link())}
}

func (d *Device) wanted() bool { return d.Tracer != nil || d.Audit != nil || d.jitter != nil }

// wantsPosts reports whether anyone wants to know of each post.
func (d *Device) wantsPosts() bool { return d.Audit != nil || d.Tracer.On(trace.Data) }

// SetHolding sets whether posted requests are kept back until [QP.Permit].
func (d *Device) SetHolding(holding bool) {
	d.protocol.Inspect(func(qps []qp.Locked, _ link.Notice) {
		d.holding = holding
		for _, l := range qps {
			Of(l.QP()).permits = 0
			l.Schedule()
		}
	})
	d.withGate(func() {})
}

// Arming comes before the program arms a CQ.
func (d *Device) Arming() {
	if d.jitter != nil {
		d.jitter.Arming()
	}
}

// SetDown sets whether the device's cable is pulled, and reports whether that is a change.
func (d *Device) SetDown(down bool) (changed bool) {
	d.withGate(func() { changed = d.protocol.Link().SetDown(down) })
	return changed
}

// withGate runs f, and then the engine.
func (d *Device) withGate(f func()) {
	l := d.protocol.Link()
	l.Lock()
	defer l.Run()
	f()
}

func hex(key string, v uint64) slog.Attr { return slog.String(key, fmt.Sprintf("%#x", v)) }

// withError adds err to attrs unless it is nil.
func withError(err error, attrs ...slog.Attr) []slog.Attr {
	if err == nil {
		return attrs
	}
	return append(attrs, slog.String("error", err.Error()))
}
