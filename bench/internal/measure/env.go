package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/shm"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// connectTimeout bounds the making of a TCP connection, and then its first messages.
const connectTimeout = 10 * time.Second

// A fabric joins two ends in one process.
type fabric struct {
	transport.Network
	step func() error // of the server, if the client's goroutine drives it
}

// An env is what one end is given for the length of a measurement, and what it has opened.
//
// It keeps its first error, as a bufio.Scanner does. The steps of set-up, the calls on the
// channel and the rounds return none: they record theirs and do nothing after one, and Run
// returns it. A handle of package verbs that was never made is nil, which is safe to use.
type env struct {
	err      error                   // is for the goroutine that calls Run; others call abort
	done     <-chan struct{}         // ctx.Done(), which is too slow to call in a spin
	ctx      context.Context         // ends with the measurement
	abort    context.CancelCauseFunc // ends ctx
	Spec     Spec
	isServer bool
	duration time.Duration
	progress func(done time.Duration) // is called between rounds
	fabric   *fabric                  // nil between processes
	shmName  string                   // of the network, if that is shm
	local    netip.AddrPort           // where devices and sockets are opened
	peerHost netip.Addr               // if the other end is on another

	w      io.Writer // the channel
	lines  chan []byte
	hangUp func() error // closes a client's channel, and returns what its server failed with

	// A round must copy each end's src to the other's dst. Either may be empty.
	src, dst           []byte
	dstMR              *verbs.MR // if the peer has access to dst
	want               pattern   // in dst, after this round
	received, verified uint64    // messages so far, and in earlier rounds, if the test counts them

	kind      Kind
	blocks    bool // so on the fabric the server needs a goroutine of its own
	dev       *verbs.Device
	loss      *fault.Handle // if the spec has loss
	closers   []func() error
	running   sync.WaitGroup
	keepAlive func()      // tells the client's watchdog that a long round has not stalled
	tamper    func(*work) // for tests of the verification
}

// newEnv returns a client's env, which opens free ports of loopback. It must be closed.
func newEnv(ctx context.Context, s Spec) *env {
	ctx, abort := context.WithCancelCause(ctx)
	return &env{ctx: ctx, done: ctx.Done(), abort: abort, Spec: s, local: netip.MustParseAddrPort("127.0.0.1:0"), progress: func(time.Duration) {}}
}

// Run is this end of the test that the spec names.
func (e *env) Run() (Result, error) {
	if e.err != nil {
		return Result{}, e.err
	}
	test := Find(e.Spec.Test)
	e.kind = test.Kind
	result := test.run(e)
	return result, e.err
}

// record keeps err if it is the first.
func (e *env) record(err error) { e.err = cmp.Or(e.err, err) }

// try takes a step and records its error, unless there has been one.
func (e *env) try(step func() error) {
	if e.err == nil {
		e.record(step())
	}
}

// abortAfter aborts e unless the timer is stopped in time.
func (e *env) abortAfter(limit time.Duration, why string) *time.Timer {
	return time.AfterFunc(limit, func() { e.abort(fmt.Errorf("gave up after %v: %s", limit.Round(time.Second), why)) })
}

// spawn calls f on a goroutine of its own. A failure aborts e.
func (e *env) spawn(f func() error) {
	e.running.Go(func() {
		if err := f(); err != nil {
			e.abort(err)
		}
	})
}

// join waits for all that was spawned, and returns why e has been aborted, if it has.
func (e *env) join() error {
	e.running.Wait()
	return context.Cause(e.ctx)
}

// openDevice opens e.dev, with the receive buffer and the loss of the spec.
func (e *env) openDevice(limits verbs.Limits) {
	var network transport.Network
	switch {
	case e.fabric != nil:
		network = e.fabric.Network
	case e.Spec.Net == SHM:
		network = shm.New(&shm.Config{Name: e.shmName})
	default:
		network = udp.New(&udp.Config{ReceiveBuffer: int(e.Spec.RcvBuf)})
	}
	var faults *fault.Network
	if e.Spec.Loss > 0 {
		faults = fault.New(network, &fault.Config{Seed: 1})
		network = faults
	}
	if e.err == nil {
		e.dev, e.err = verbs.Open(e.local.String(), &verbs.Config{Network: network, Limits: limits})
	}
	if e.err != nil {
		return
	}
	e.onClose(e.dev.Close)
	if faults != nil {
		// Without From, a packet would be at risk again when it arrives.
		e.loss = faults.Add(fault.Rule{Match: fault.Match{From: e.dev.Addr()}, Probability: float64(e.Spec.Loss), Do: fault.Drop()})
	}
}

// onClose has Close call f, before those that were given earlier.
func (e *env) onClose(f func() error) { e.closers = append(e.closers, f) }

// Close frees what the end has opened, even if it failed. A socket
// that is closed already is no error.
func (e *env) Close() (err error) {
	defer e.abort(nil)
	if e.hangUp != nil { // first, or the server would take the client's going for a failure
		err = e.hangUp()
	}
	for _, f := range slices.Backward(e.closers) {
		if closeErr := f(); !errors.Is(closeErr, net.ErrClosed) {
			err = errors.Join(err, closeErr)
		}
	}
	return err
}
