package measure

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// DialWorkers make the blocking calls. Their requests are more than the pinned
// buffer holds, so the device has to pace them.
const DialWorkers = 256

// How long an echo keeps its place in the window: without -loss, for longer
// than a busy host pauses. One that comes later still counts.
const echoTimeout, lossyEchoTimeout = 5 * time.Second, 20 * time.Millisecond

// A dialer is the client of the connect test.
type dialer struct {
	*host
	server         cm.Addr
	sent, answered uint64
	free           []uint64 // send buffers
	awaited        []echo   // oldest first

	mu           sync.Mutex // guards the rest
	failed       uint64
	firstFailure string
}

type echo struct {
	message uint32
	due     time.Time
}

// measure does the one round of s, whose three phases count as one operation.
func (d *dialer) measure(s Spec) Result {
	r := Result{Spec: s, Figures: Figures{}, Client: &d.report, Server: new(HostReport)}
	phases := func(m *meter) error {
		phase := func(key string, step func() error) {
			start := time.Now()
			d.try(step)
			r.Figures[key] = Round(time.Since(start).Seconds())
		}
		phase("connect_s", d.connect)
		phase("transfer_s", d.transfer)
		phase("disconnect_s", d.disconnect)
		m.count(1)
		return d.err
	}
	// With this length the watchdog waits a minute: longer than a connect, a request or a disconnect takes to fail.
	d.round(newMeter(d.env), 30*time.Second, work{prepare: d.prepare, run: phases, verify: func(ops uint64) error {
		d.Receive(r.Server)
		return d.verify(ops)
	}})
	missing := d.sent - d.answered
	if missing == 0 {
		d.record(checkCount("messages", r.Server.Received, d.sent))
	} else if s.Loss == 0 {
		d.fail(missing, fmt.Errorf("%d of %d messages had no answer", missing, d.sent))
	}
	r.Figures["failed"], r.Figures["missing"], r.FirstFailure = float64(d.failed), float64(missing), d.firstFailure
	if s.Loss == 0 {
		r.Figures["loss"] = 0 // which the spec leaves out
	}
	return r
}

// fail counts n failures, of which err is the cause.
func (d *dialer) fail(n uint64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed += n
	if d.firstFailure == "" {
		d.firstFailure = err.Error()
	}
}

// each calls f with the number of every connection, from a pool of workers.
func (d *dialer) each(f func(number int) error) error {
	var taken atomic.Int64
	next := func() int { return int(taken.Add(1) - 1) }
	for range min(DialWorkers, len(d.conns)) {
		d.spawn(func() (err error) {
			for number := next(); number < len(d.conns) && err == nil && d.ctx.Err() == nil; number = next() {
				err = f(number)
				d.keepAlive()
			}
			return err
		})
	}
	return d.join()
}

func (d *dialer) connect() error {
	return d.each(func(number int) (err error) {
		c := &d.conns[number]
		c.qp, err = d.createQP(number)
		if err != nil {
			return err
		}
		params := cm.Params{Data: binary.BigEndian.AppendUint32(nil, uint32(number))}
		c.conn, err = cm.Connect(d.ctx, c.qp, d.server, &params)
		if err != nil {
			d.fail(1, err)
		}
		c.goroutines = d.sampleGoroutines()
		return nil
	})
}

func (d *dialer) disconnect() error {
	return d.each(func(number int) error {
		conn := d.conns[number].conn
		if conn == nil {
			return nil
		}
		if err := conn.Disconnect(d.ctx); err != nil {
			d.fail(1, err)
		} else if cause := context.Cause(conn.Context()); !errors.Is(cause, verbs.ErrClosed) {
			d.fail(1, cause) // it had ended before it was asked to
		}
		return nil
	})
}

// transfer returns once every message has been answered or given up on. Messages are
// numbered from 0, and the connections take turns.
func (d *dialer) transfer() error {
	for b := range d.window {
		d.free = append(d.free, uint64(b))
	}
	for n := uint32(0); n < uint32(d.Spec.Conns*d.Spec.Iters) && d.err == nil; n++ {
		if d.conns[d.connectionOf(n)].conn != nil {
			d.record(d.send(n))
			d.waitForRoom(1)
		}
	}
	d.waitForRoom(d.window)
	return d.err
}

// waitForRoom returns once the window has room for n more messages.
func (d *dialer) waitForRoom(n int) {
	for d.err == nil && (len(d.free) < n || len(d.awaited) > d.window-n) {
		d.wait()
	}
}

func (d *dialer) send(n uint32) error {
	b := d.free[len(d.free)-1]
	d.free = d.free[:len(d.free)-1]
	pattern(n).Fill(d.buffer(b), 0)
	d.sent++
	if d.echoes {
		timeout := echoTimeout
		if d.Spec.Loss > 0 {
			timeout = lossyEchoTimeout
		}
		d.awaited = append(d.awaited, echo{n, time.Now().Add(timeout)})
	}
	return d.postSend(b, n)
}

// wait handles some completions, or gives up on the echoes that are overdue.
func (d *dialer) wait() {
	until := d.ctx
	if len(d.awaited) > 0 {
		var cancel context.CancelFunc
		until, cancel = context.WithDeadline(d.ctx, d.awaited[0].due)
		defer cancel()
	}
	n, err := d.cq.Wait(until, d.wcs[:])
	d.record(context.Cause(d.ctx))
	if errors.Is(err, context.DeadlineExceeded) {
		now := time.Now()
		d.awaited = slices.DeleteFunc(d.awaited, func(e echo) bool { return !now.Before(e.due) })
	} else {
		d.record(err)
	}
	d.keepAlive()
	for i := range n {
		d.complete(&d.wcs[i])
	}
}

func (d *dialer) complete(wc *verbs.WC) {
	ok := wc.Status == verbs.StatusSuccess
	if !ok {
		d.fail(0, wc.Err()) // counted as a missing message
	}
	if wc.Queue == verbs.SendQueue {
		d.free = append(d.free, wc.ID)
		if ok && !d.echoes {
			d.answered++
		}
		return
	}
	if ok {
		d.record(d.take(wc))
		d.answered++
		d.awaited = slices.DeleteFunc(d.awaited, func(e echo) bool { return e.message == wc.Imm })
	}
	d.record(d.postRecv(wc.ID))
}
