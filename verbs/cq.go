package verbs

import (
	"context"
	"fmt"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
)

// CQConfig holds the options of a completion queue.
type CQConfig struct {
	// NoBackOff makes [CQ.Poll] never yield or sleep. A loop that spins on it
	// then hangs in a testing/synctest bubble, and needs a core of its own.
	NoBackOff bool
}

// A CQ is a completion queue.
//
// If a completion finds it full, the CQ has overrun: once the entries that it
// holds are taken, every poll fails with [ErrOverrun], and a QP that completes
// work on it moves to the error state. A CQ as deep as the work queues that use
// it, added up, never overruns.
type CQ struct {
	object  object
	dev     *Device
	queue   *cq.Queue
	depth   int
	backOff bool
}

// CreateCQ returns a CQ that holds depth completions. cfg may be nil.
func (d *Device) CreateCQ(depth int, cfg *CQConfig) (*CQ, error) {
	if err := inRange("depth", depth, 1, "MaxCQE", abi.MaxCQE); err != nil {
		return nil, failed("create CQ", err)
	}
	c := &CQ{dev: d, queue: cq.New(depth, d.poller), depth: depth, backOff: cfg == nil || !cfg.NoBackOff}
	if err := d.objects.add(&c.object, c); err != nil {
		return nil, failed("create CQ", err)
	}
	return c, nil
}

// String returns the name that errors give the CQ.
func (c *CQ) String() string { return fmt.Sprintf("CQ of depth %d", c.depth) }

// Close frees the CQ and wakes those who wait on it. It fails with [ErrBusy]
// while a QP uses it.
func (c *CQ) Close() error { return c.dev.objects.close(&c.object) }

func (c *CQ) release() { c.queue.Close() }

var errNoRoom = errs.Invalid.Errorf("wcs is empty, so no completion fits")

// Poll moves the oldest completions into wcs and returns their number, which
// may be zero. On Linux it does the device's receiving too, which makes a loop
// on Poll the quickest way to a completion.
//
// So that such a loop lets other goroutines and virtual time advance, Poll
// backs off when it is called without a pause while the whole device is idle:
// first it yields, and after some hundreds of calls it sleeps, for an eighth of
// the time spun so far and at most a millisecond. A completion on this CQ ends
// the sleep. [CQConfig.NoBackOff] turns this off.
func (c *CQ) Poll(wcs []WC) (int, error) {
	if len(wcs) == 0 {
		return 0, failed("poll CQ", errNoRoom)
	}
	n, err := c.queue.Poll(len(wcs), c.backOff, func(i int, e *abi.Completion) { wcs[i].set(e) })
	return n, failed("poll CQ", err)
}

// Wait is [CQ.Poll] that blocks until it has at least one completion. It
// returns an error instead if ctx ends, the CQ has overrun or it is closed.
// There is nothing to arm or to acknowledge.
func (c *CQ) Wait(ctx context.Context, wcs []WC) (int, error) {
	switch {
	case ctx == nil:
		return 0, failed("wait on CQ", errs.Invalid.Errorf("ctx is nil"))
	case len(wcs) == 0:
		return 0, failed("wait on CQ", errNoRoom)
	}
	n, err := c.queue.Wait(ctx, len(wcs), func(i int, e *abi.Completion) { wcs[i].set(e) })
	return n, failed("wait on CQ", err)
}
