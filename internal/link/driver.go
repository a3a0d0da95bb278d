package link

import (
	"sync/atomic"

	"github.com/goroce/goroce/internal/fifo"
	"github.com/goroce/goroce/internal/timers"
)

// A Driver runs the engines of some links under one gate and one clock: a device on a
// socket, or all the devices of a fabric. Whoever has work runs it, and the clock's alarm
// sees to the work that nobody comes for.
type Driver struct {
	clock  Clock
	reader *reader // nil unless the port is a [Socket]
	// A turn sends at most mostBatches, and after leastBatches gives way to a goroutine
	// that waits for the gate.
	leastBatches, mostBatches int

	doorbells doorbellList
	activity  atomic.Uint32 // changes whenever packets have moved
	behind    atomic.Bool   // the last turn left work undone

	gate     Gate // guards what follows
	links    int  // that are open
	runnable fifo.Queue[*Link]
	timers   timers.Heap[*Link]
	batch    Batch
	moved    bool // packets, since activity last changed
}

// The most batches in a turn: where each costs system calls, and where it costs only a copy.
const SocketBatches, FabricBatches = 4, 128

// NewDriver returns a driver for ports that deliver their packets unasked, and that may
// be many. It has no goroutine.
func NewDriver(clock Clock, mostBatches int) *Driver {
	d := &Driver{clock: clock, leastBatches: SocketBatches, mostBatches: mostBatches}
	d.gate.Turn, d.gate.HandOff = d.run, func() { go d.gate.Kick() }
	clock.Start(d)
	return d
}

// NewSocketLink returns a link with a driver and a goroutine of its own.
func NewSocketLink(socket Socket, info Info) *Link {
	r := &reader{socket: socket, lossless: info.Lossless, alarm: Never}
	r.d = NewDriver(r, SocketBatches)
	r.d.reader, r.d.leastBatches = r, 1
	r.d.gate.Turn, r.d.gate.HandOff = r.kicked, r.handOff
	return r.d.NewLink(socket, info)
}

// NewLink returns a link of d.
func (d *Driver) NewLink(port Port, info Info) *Link {
	return &Link{Info: info, driver: d, port: port}
}

// Inspect calls f while the engines are still, to read counters.
func (d *Driver) Inspect(f func()) {
	d.clock.Sync()
	d.gate.inspect(f)
}

// The exported methods below are for a clock.

// InspectPassively keeps the callers of Inspect from ever running a turn, at the cost of a second lock
// in each. It is for a clock that some goroutines cannot use, and must be called from its Start.
func (d *Driver) InspectPassively() { d.gate.passive = true }

// Wake waits for the gate, and runs a turn.
func (d *Driver) Wake() {
	d.gate.Lock()
	defer d.gate.Unlock()
	d.run()
}

// Kick has a turn run, now or by the holder of the gate.
func (d *Driver) Kick() { d.gate.Kick() }

// Deadline returns when the first timer of the engines is due. It needs the gate.
func (d *Driver) Deadline() Instant { return d.timers.Next() }

// Expire runs that timer. It needs the gate.
func (d *Driver) Expire(now Instant) {
	l := d.timers.Pop()
	l.Schedule()
	if max(l.engine.Deadline(), l.drainedAt) > now {
		return
	}
	l.drainedAt = l.port.Drain(now)
	if l.drainedAt <= now {
		l.engine.Expire(now)
	}
	d.timers.Stop(&l.timer) // a delivery may have set it; the step that follows will
}

// Settle runs the engines until none is scheduled. It answers no doorbell, so now may be
// earlier than a post that is waiting. It needs the gate.
func (d *Driver) Settle(now Instant) {
	for d.runnable.Len() > 0 {
		d.step(now, d.next())
	}
}

func (d *Driver) run() { d.turn(d.begin()) }

// begin takes the doorbells, and then returns the time that their work belongs to.
func (d *Driver) begin() Instant {
	d.doorbells.take()
	return d.clock.BeginTurn()
}

// turn runs the engines that have work, and their timers. It returns the number of
// packets sent.
func (d *Driver) turn(now Instant) (sent int) {
	d.doorbells.answer()
	for batches := 0; ; {
		for ; d.runnable.Len() > 0 && batches < d.mostBatches && (batches < d.leastBatches || !d.gate.Wanted()); batches++ {
			sent += d.step(now, d.next())
			if d.doorbells.waiting() || now == Unread && sent >= BatchSize { // a long turn runs the timers, or the alarm would take it over
				now = d.begin()
				d.doorbells.answer()
			}
		}
		if d.Deadline() > now {
			break
		}
		for d.Deadline() <= now {
			d.Expire(now)
		}
	}
	if d.moved {
		d.moved = false
		d.activity.Add(1)
	}
	d.plan(now)
	return sent
}

func (d *Driver) next() *Link {
	l := d.runnable.Pop()
	l.scheduled = false
	return l
}

// step sends one batch of l's. What that causes is scheduled, never nested.
func (d *Driver) step(now Instant, l *Link) (sent int) {
	if l.engine == nil {
		return 0
	}
	if len(l.backlog.queues)|len(l.layers) > 0 {
		now = l.read(now)
		l.backlog.Retry(now)
	}
	more := l.engine.Fill(now, &d.batch)
	sent = len(d.batch.Packets)
	if sent > 0 {
		d.moved = true
		l.backlog.Send(now, d.batch.Packets)
	}
	l.engine.Sent()
	d.batch.Reset()
	if more {
		l.Schedule()
	}
	l.armTimer()
	return sent
}

// plan arranges for the next turn.
func (d *Driver) plan(now Instant) {
	if behind := d.runnable.Len() > 0; behind != d.behind.Load() {
		d.behind.Store(behind)
	}
	if d.links > 0 {
		d.clock.SetAlarm(now, d.due(now))
	}
}

// due returns when the next turn is needed, if no packet arrives.
func (d *Driver) due(now Instant) Instant {
	if d.runnable.Len() > 0 {
		return now
	}
	return d.Deadline()
}
