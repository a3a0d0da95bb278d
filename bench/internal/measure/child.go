package measure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// ordersEnv holds the orders of a copy of this program.
const ordersEnv = "GOROCE_BENCH_PEER"

// orders make a copy of this program a server, unless they have Busy or Peer.
type orders struct {
	Profiles      Profiles
	Local, Client netip.Addr // if the client is on another host
	ShmName       string
	Busy          bool  // it sends a mark, and spins on one thread
	Peer          *peer // it runs this program, and prints its output
}

// ServeIfChild returns unless bench has started this process as a server or another helper. That
// exits as soon as standard input ends, whatever it is doing, and leaves the cleaning up to the system.
func ServeIfChild() {
	var o orders
	if json.Unmarshal([]byte(os.Getenv(ordersEnv)), &o) != nil {
		return
	}
	if err := o.Profiles.During(o.carryOut); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (o orders) carryOut() error {
	e := newEnv(context.Background(), Spec{})
	e.shmName = o.ShmName
	e.local, e.peerHost = netip.AddrPortFrom(cmp.Or(o.Local, e.local.Addr()), 0), o.Client
	e.attach(os.Stdin, os.Stdout)
	switch {
	case o.Peer != nil:
		out, err := o.Peer.output(e.ctx, "")
		fmt.Print(out)
		return err
	case o.Busy:
		go func() {
			fmt.Println()
			for n := 0; ; n++ {
			}
		}()
	default:
		go func() { e.abort(e.serve()) }()
	}
	<-e.ctx.Done()
	if err := context.Cause(e.ctx); !errors.Is(err, errHungUp) {
		return err
	}
	return nil
}

// exitGrace is how long a child that has been told to exit may take.
const exitGrace = 5 * time.Second

// A child is a second copy of this program, by its standard output and input. It exits
// when the latter closes, which the system sees to however this process ends.
type child struct {
	io.Reader
	io.Writer
	Close func() error // waits for it to exit, and returns what it failed with; may be called again
}

// startChild starts a child, as the last argument of a command if one is given.
func startChild(o orders, command ...string) (*child, error) {
	self, selfErr := os.Executable()
	command = append(command, self)
	var stderr strings.Builder
	cmd := exec.Command(command[0], command[1:]...)
	text, textErr := json.Marshal(o)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), ordersEnv+"="+string(text)), &stderr, exitGrace
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	err := cmp.Or(selfErr, textErr, inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the peer process: %w", err)
	}
	return &child{stdout, stdin, sync.OnceValue(func() error {
		_ = stdin.Close() // fails only if the child has exited already
		defer time.AfterFunc(exitGrace, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("peer process: %w: %s", err, cmp.Or(strings.TrimSpace(stderr.String()), "it gave no reason"))
		}
		return nil
	})}, nil
}

// startBusyProcess returns once another process is spinning, which it does until e is closed.
func (e *env) startBusyProcess() error {
	busy, err := startChild(orders{Busy: true})
	if err != nil {
		return err
	}
	e.onClose(busy.Close)
	if _, err := io.ReadFull(busy, make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for the busy process: %w", err)
	}
	return nil
}
