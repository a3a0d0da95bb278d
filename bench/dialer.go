package main

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// dialWorkers make the blocking calls. Their requests are more than the pinned
// buffer holds, so the device has to pace them.
const dialWorkers = 256

// A dialer is the client of the connect test.
type dialer struct {
	*host
	server   cm.Addr
	progress func() // tells the watchdog that the run has not stalled

	mu           sync.Mutex // guards the rest
	failed       uint64
	firstFailure error
}

// fail counts n failures, of which err is the cause.
func (d *dialer) fail(n uint64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed += n; d.firstFailure == nil {
		d.firstFailure = err
	}
}

// each calls f with the number of every connection, from a pool of workers.
func (d *dialer) each(ctx context.Context, f func(ctx context.Context, number int) error) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range min(dialWorkers, len(d.conns)) {
		workers.Go(func() {
			for ctx.Err() == nil {
				number := int(taken.Add(1) - 1)
				if number >= len(d.conns) {
					return
				}
				if err := f(ctx, number); err != nil {
					abort(err)
				}
				d.progress()
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (d *dialer) connect(ctx context.Context) error {
	return d.each(ctx, func(ctx context.Context, number int) (err error) {
		c := &d.conns[number]
		if c.qp, err = d.createQP(number); err != nil {
			return err
		}
		params := cm.Params{Data: binary.BigEndian.AppendUint32(nil, uint32(number))}
		if c.conn, err = cm.Connect(ctx, c.qp, d.server, &params); err != nil {
			d.fail(1, err)
		}
		c.goroutines = d.sampleGoroutines()
		return nil
	})
}

func (d *dialer) disconnect(ctx context.Context) error {
	return d.each(ctx, func(ctx context.Context, number int) error {
		conn := d.conns[number].conn
		if conn == nil {
			return nil
		}
		if err := conn.Disconnect(ctx); err != nil {
			d.fail(1, err)
		} else if cause := context.Cause(conn.Context()); !errors.Is(cause, verbs.ErrClosed) {
			d.fail(1, cause) // it had ended before it was asked to
		}
		return nil
	})
}
