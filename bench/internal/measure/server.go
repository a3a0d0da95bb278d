package measure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/goroce/goroce/bench/internal/spec"
	"github.com/goroce/goroce/transport/sim"
)

// serve is the server of the test that the client asks for, until that goes or something fails.
func serve(e *Env, r io.Reader, w io.Writer) (err error) {
	e.IsServer = true
	e.Attach(r, w)
	if e.PeerHost.IsValid() {
		err = admit(e)
	} else {
		err = e.Receive(&e.Spec)
	}
	if err != nil {
		return err
	}
	if e.Spec.Procs > 0 {
		runtime.GOMAXPROCS(e.Spec.Procs)
	}
	if _, err := e.Run(); err != nil {
		return err
	}
	return e.Receive(nil) // waits for the client to hang up
}

// serveInProcess returns the way to a server on the client's fabric, which is closed with the client.
func serveInProcess(client *Env) io.ReadWriteCloser {
	client.Fabric = &Fabric{Network: sim.New(nil)}
	e := NewEnv(client.Ctx, spec.Spec{})
	e.Abort, e.Fabric = client.Abort, client.Fabric
	near, far := net.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { e.Abort(serve(e, far, far)) })
	client.OnClose(func() error {
		serving.Wait()
		return e.Close()
	})
	return near
}

// ordersEnv holds the orders of a copy of this program that is to be a server.
const ordersEnv = "GOROCE_BENCH_PEER"

type orders struct {
	Profiles      Profiles
	Local, Client netip.Addr // if the client is on another host
	ShmName       string
	Busy          bool // it only spins, and is no server
}

// ServeIfChild returns unless bench has started this process as a server or another helper. That
// exits as soon as standard input ends, whatever it is doing, and leaves the cleaning up to the system.
func ServeIfChild() {
	RunIfChild()
	var o orders
	if json.Unmarshal([]byte(os.Getenv(ordersEnv)), &o) != nil {
		return
	}
	if o.Busy {
		beBusy()
	}
	e := NewEnv(context.Background(), spec.Spec{})
	e.ShmName = o.ShmName
	e.Local, e.PeerHost = netip.AddrPortFrom(cmp.Or(o.Local, e.Local.Addr()), 0), o.Client
	err := o.Profiles.During(func() error {
		go func() { e.Abort(serve(e, os.Stdin, os.Stdout)) }()
		<-e.Ctx.Done()
		if errors.Is(context.Cause(e.Ctx), ErrHungUp) {
			return nil
		}
		return context.Cause(e.Ctx)
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// exitGrace is how long a child that has been told to exit may take.
const exitGrace = 5 * time.Second

// A child is a server in a second copy of this program, by its standard output and input.
// It exits when the latter closes, which the system sees to however this process ends.
type child struct {
	io.Reader
	io.Writer
	close func() error
}

// Close waits for the child to exit, and returns what it failed with. It may be called again.
func (c child) Close() error { return c.close() }

func startChild(o orders) (io.ReadWriteCloser, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to start its peer: %w", err)
	}
	var stderr strings.Builder
	cmd := exec.Command(self)
	text, textErr := json.Marshal(o)
	cmd.Env, cmd.Stderr = append(os.Environ(), ordersEnv+"="+string(text)), &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err = cmp.Or(textErr, inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the peer process: %w", err)
	}
	return child{stdout, stdin, sync.OnceValue(func() error {
		_ = stdin.Close() // fails only if the child has exited already
		defer time.AfterFunc(exitGrace, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("peer process: %w: %s", err, cmp.Or(strings.TrimSpace(stderr.String()), "it gave no reason"))
		}
		return nil
	})}, nil
}
