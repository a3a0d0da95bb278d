package observe

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/observe/trace"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
)

// Receives observes the receive queue of a QP or an SRQ.
type Receives struct {
	dev    *Device
	label  func() slog.Attr // names the owner in trace events
	queue  *qp.RecvQueue
	mirror mirror
	header int    // bytes at the start of a receive, which receives may share
	last   mr.SGE // of the newest receive, in another process
}

// ObserveSRQ changes cfg so that its SRQ is observed, if that is wanted. It returns the observer, or nil.
func (d *Device) ObserveSRQ(cfg *qp.SRQConfig) *Receives {
	if d.Tracer == nil && d.Auditor == nil {
		return nil
	}
	r, name := new(Receives), cfg.Name
	cfg.Observe = func(s *qp.SRQ) qp.QueueObserver {
		r.start(d, name, func() slog.Attr { return slog.String("srq", name.String()) }, &s.RecvQueue)
		return r
	}
	return r
}

func (r *Receives) start(d *Device, name fmt.Stringer, label func() slog.Attr, queue *qp.RecvQueue) {
	*r = Receives{dev: d, label: label, queue: queue, mirror: mirror{d: d, owner: name, freed: queue.Freed()}}
}

// Posted implements [qp.QueueObserver].
func (r *Receives) Posted(posted qp.Request) {
	w, keys := posted.Recv, r.queue.Keys()
	r.dev.audit(func() {
		record := r.mirror.newRequest()
		record.op, record.id = cq.OpRecv, w.ID
		record.keys, record.takes = describe(record.keys, w.SGL, func(s *mr.SGE) (*mr.Region, error) {
			return keys.Table.Check(s.Key, keys.PD, mr.LocalWrite, s.Addr, s.Length)
		})
		if len(record.takes) > 1 && len(record.takes[0]) <= r.header {
			record.takes = record.takes[1:]
		}
		r.mirror.post(record)
		if r.dev.OtherProcess && r.header == 0 {
			r.compareWithLast(w.SGL)
		}
	})
	if r.dev.Tracer.On(trace.Data) {
		r.dev.Tracer.Emit(trace.Data, "post_recv", r.label(), slog.Uint64("wr_id", w.ID), slog.Uint64("length", w.SGL.Len()))
	}
}

// compareWithLast looks for overlap in memory that is known only by its key and address. Test programs post
// one buffer many times on purpose, so that is let pass.
func (r *Receives) compareWithLast(list mr.List) {
	a, b, posted := r.last, mr.SGE{}, &r.mirror.requests
	if len(list) > 0 {
		b = list[len(list)-1]
	}
	r.last = b
	start, end := max(a.Addr, b.Addr), min(a.Addr+uint64(a.Length), b.Addr+uint64(b.Length))
	if n := posted.Len(); n > 1 && a.Key == b.Key && a.Addr != b.Addr && start < end && r.dev.checks&OverlappingReceives != 0 {
		r.dev.reportOverlap(posted.At(n-1), posted.At(n-2), int(end-start))
	}
}

// PostFailed implements [qp.QueueObserver].
func (r *Receives) PostFailed(queue cq.Queue, index int, err error) {
	if r.dev.Tracer.On(trace.Control) && !errors.Is(err, errs.QueueFull) {
		r.dev.Tracer.Emit(trace.Control, "post_refused", withError(err, r.label(), slog.String("queue", queue.String()), slog.Int("index", index))...)
	}
}

// Finished implements [qp.QueueObserver].
func (r *Receives) Finished(cq.Queue, *cq.Completion) { r.dev.audit(r.mirror.finish) }

// Stopped says that an SRQ's receives will never be taken. r may be nil.
func (r *Receives) Stopped(closed bool) {
	if r == nil {
		return
	}
	r.dev.withGate(func() {
		r.dev.audit(func() {
			r.mirror.setFlushing(true)
			if closed {
				r.mirror.reset()
			}
		})
	})
}

// describe appends the keys of a list, and returns its memory too, as far as that is valid.
func describe(keys []mr.Key, list mr.List, check func(*mr.SGE) (*mr.Region, error)) (_ []mr.Key, memory [][]byte) {
	for i := range list {
		if s := &list[i]; s.Data != nil {
			memory = append(memory, s.Data)
		} else if region, err := check(s); err == nil {
			keys, memory = append(keys, s.Key), appendPieces(memory, region, s.Addr, int(s.Length))
		}
	}
	return keys, memory
}

func appendPieces(memory [][]byte, region *mr.Region, addr uint64, n int) [][]byte {
	for n > 0 {
		b := region.Bytes(addr, n)
		if b == nil { // it is not Go's memory
			break
		}
		memory, addr, n = append(memory, b), addr+uint64(len(b)), n-len(b)
	}
	return memory
}
