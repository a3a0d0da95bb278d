package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// exitGrace is how long a peer that has been told to exit may take.
const exitGrace = 5 * time.Second

// A process is a server in a second copy of this program. It exits when its
// standard input closes, which the system sees to however this process ends.
type process struct {
	conversation
	abort  context.CancelCauseFunc
	stdin  io.Closer
	exited chan struct{}
	err    error // set before exited is closed
}

// startPeer kills the peer if ctx ends. It calls abort, which must end ctx, when
// the peer exits.
func (g *rig) startPeer(ctx context.Context, abort context.CancelCauseFunc) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to start its peer: %w", err)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = slices.Concat(os.Environ(), g.profiles.nextPeer(), []string{peerEnv + "=1"}), &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the peer process: %w", err)
	}
	p := &process{conversation: conversation{newControl(stdin)}, abort: abort, stdin: stdin, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = p.control.listen(ctx, stdout) // its exit says more
		if err := cmd.Wait(); err != nil {
			p.err = fmt.Errorf("peer process: %w", err)
			if why := strings.TrimSpace(stderr.String()); why != "" {
				p.err = fmt.Errorf("%w: %s", p.err, why)
			}
		}
		abort(errHungUp)
	}()
	return p, nil
}

// close waits for the peer to exit, and returns what it failed with.
func (p *process) close() error {
	_ = p.stdin.Close() // fails only if the peer has exited already
	defer time.AfterFunc(exitGrace, func() { p.abort(errHungUp) }).Stop()
	<-p.exited
	return p.err
}
