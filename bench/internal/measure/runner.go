// Package measure has everything that bench can measure, and gives it a server: in this
// process, in a child or on another host.
//
// Each test is one function, which its client and its server both run: it opens an end,
// swaps addresses with the other, and says what work they do in each round.
package measure

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/goroce/goroce/transport/sim"
)

// quietLimit is how long a run may print nothing before it shows its progress.
const quietLimit = 2 * time.Second

// A Runner is what the measurements of one command have in common.
type Runner struct {
	Duration time.Duration
	Profiles Profiles
	Remote   string            // the listener, if the servers are on another host
	ExactMTU bool              // the MTU may not be lowered to suit that host
	programs map[string]string // the paths of those peers that are to run, by name

	Log        *log.Logger // written between rounds, never while a clock runs
	Stage      string      // of the whole command, if it has stages
	LastOutput time.Time   // when the command last printed a result or its progress
}

// Measure runs s for about the duration, not counting set-up, warm-up and
// verification. The connect test takes as long as it takes.
func (r *Runner) Measure(ctx context.Context, s Spec) (Result, error) {
	r.progress(s, 0)
	if !s.Net.Available() {
		return Result{}, fmt.Errorf("-net %s needs Linux: %w", s.Net, errors.ErrUnsupported)
	}
	if t := Find(s.Test); t.program != "" {
		return r.measurePeer(ctx, t, s)
	}
	e := newEnv(ctx, s)
	e.duration, e.progress = r.Duration, func(done time.Duration) { r.progress(s, done) }
	e.try(e.confine)
	e.try(func() error { return r.reachServer(e) })
	if s.Busy {
		e.try(e.startBusyProcess)
	}
	result, err := e.Run()
	if err != nil {
		err = cmp.Or(context.Cause(e.ctx), err)
	}
	// Not deferred: after a panic inside a device, closing it would wait for its lock and
	// turn the panic into a hang.
	return result, errors.Join(err, e.Close())
}

// confine holds this process to the core and the GOMAXPROCS of the spec until e is closed.
// A peer that it starts meanwhile inherits the core.
func (e *env) confine() error {
	if e.Spec.Procs > 0 {
		procs := runtime.GOMAXPROCS(e.Spec.Procs)
		e.onClose(func() error {
			runtime.GOMAXPROCS(procs)
			return nil
		})
	}
	if e.Spec.OneCore {
		return e.pinToOneCore()
	}
	return nil
}

// Lacks reports whether s needs a program that was not asked for or not found.
func (r *Runner) Lacks(s Spec) bool {
	program := Find(s.Test).program
	return program != "" && r.programs[program] == ""
}

// progress says how much of a measurement is done, if the command has long been quiet.
func (r *Runner) progress(s Spec, done time.Duration) {
	if time.Since(r.LastOutput) >= quietLimit {
		r.Log.Printf("%s%v: %.0f%%", r.Stage, s, 100*min(done.Seconds()/r.Duration.Seconds(), 1))
		r.LastOutput = time.Now()
	}
}

// FreeCores returns how much CPU two spinning goroutines get, which is 2 on an idle
// host. It takes no longer than a measurement.
func (r *Runner) FreeCores() float64 {
	spin := min(r.Duration, 100*time.Millisecond) // many of the scheduler's slices
	var spinning sync.WaitGroup
	before, start := cpuTime(), time.Now()
	for range 2 {
		spinning.Go(func() {
			for time.Since(start) < spin {
			}
		})
	}
	spinning.Wait()
	return float64(cpuTime()-before) / float64(time.Since(start))
}

// WarnIfBusy speaks up when ratios would flatter goroce. Floors and peers spin
// without ever yielding, so sharing a core slows them a hundredfold.
func (r *Runner) WarnIfBusy(free float64) {
	if free < 1.6 {
		r.Log.Printf("only %.1f cores are free: floors and peers need two, so do not trust these ratios", free)
	}
}

// reachServer asks for the server of e's spec, if that has one.
func (r *Runner) reachServer(e *env) error {
	switch {
	case e.Spec.Net == "":
		return nil
	case e.Spec.Net == Sim:
		serveInProcess(e)
	case r.Remote == "":
		e.shmName = rand.Text()
		server, err := startChild(orders{Profiles: r.Profiles.forNextServer(), ShmName: e.shmName})
		if err != nil {
			return err
		}
		e.attachServer(server, server.Close)
	default:
		e.record(r.dial(e))
	}
	e.Send(e.Spec)
	return e.err
}

func (e *env) attachServer(conn io.ReadWriter, hangUp func() error) {
	e.hangUp = sync.OnceValue(hangUp)
	context.AfterFunc(e.ctx, func() { _ = e.hangUp() }) // ends a write to a server that has stalled
	e.attach(conn, conn)
}

// serve is the server of the test that the client asks for, until that goes or something fails.
func (e *env) serve() error {
	e.isServer = true
	if e.peerHost.IsValid() {
		e.admit()
	} else {
		e.Receive(&e.Spec)
	}
	e.try(e.confine)
	_, _ = e.Run() // the client has the result, and e the error
	e.Receive(nil) // waits for the client to hang up
	return e.err
}

// serveInProcess gives the client a server on its fabric, which is closed with it.
func serveInProcess(client *env) {
	client.fabric = &fabric{Network: sim.New(nil)}
	e := newEnv(client.ctx, Spec{})
	e.abort, e.fabric = client.abort, client.fabric
	near, far := net.Pipe()
	e.attach(far, far)
	var serving sync.WaitGroup
	serving.Go(func() { e.abort(e.serve()) })
	client.onClose(func() error {
		serving.Wait()
		return e.Close()
	})
	client.attachServer(near, near.Close)
}
