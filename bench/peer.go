package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
)

// peerEnv is set in the environment of the copy that plays the server.
const peerEnv = "GOROCE_BENCH_PEER"

// peerMain serves one test and returns the exit status. It returns as soon as
// standard input ends, whatever the server is doing, and leaves the cleaning up
// to the process's exit.
func peerMain() int {
	ctx := context.Background()
	c := newControl(os.Stdout)
	ended := make(chan error, 2)
	go func() { ended <- c.listen(ctx, os.Stdin) }()
	p := profiles{cpu: os.Getenv(cpuProfileEnv), mem: os.Getenv(memProfileEnv)}
	if err := p.during(func() error {
		go func() { ended <- serve(ctx, c) }()
		return <-ended
	}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitFailed
	}
	return exitOK
}

// serve plays the server's part of the conversation until something fails.
func serve(ctx context.Context, c *control) error {
	var h hello
	if err := c.receive(ctx, &h); err != nil {
		return err
	}
	h.Spec.local = h.Local
	if h.Spec.Procs > 0 {
		runtime.GOMAXPROCS(h.Spec.Procs)
	}
	t := findAny(h.Spec.Test)
	if t != nil && t.kind == lifetime {
		return serveConnect(ctx, c, h.Spec)
	}
	if t == nil || t.server == nil {
		return fmt.Errorf("there is no server for the test %q", h.Spec.Test)
	}
	server, err := t.server(h.Spec, nil)
	if err != nil {
		return err
	}
	if err = server.connect(h.Card); err == nil {
		err = c.send(server.card())
	}
	for err == nil {
		err = serveRound(ctx, c, server)
	}
	return err
}

func serveConnect(ctx context.Context, c *control, s spec) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	a, err := newAcceptor(s, nil)
	if err != nil {
		return err
	}
	a.start(ctx, abort)
	if err := c.send(card{Listener: a.listener.Addr()}); err != nil {
		return err
	}
	if err := c.receiveMark(ctx); err != nil {
		return err
	}
	r, err := a.report(ctx)
	if err != nil {
		return err
	}
	if err := c.send(r); err != nil {
		return err
	}
	<-ctx.Done() // an exit before the client hangs up would abort its run
	return context.Cause(ctx)
}

func serveRound(ctx context.Context, c *control, server end) error {
	var start roundStart
	if err := c.receive(ctx, &start); err != nil {
		return err
	}
	server.prepare(start.Seed)
	a, isActive := server.(active)

	before := costSoFar(server)
	if err := c.sendMark(); err != nil {
		return err
	}
	for isActive && !c.pending() {
		if err := a.step(); err != nil {
			return err
		}
	}
	if err := c.receiveMark(ctx); err != nil {
		return err
	}
	spent := costSince(before, server)
	if err := c.sendMark(); err != nil {
		return err
	}

	var stop roundEnd
	if err := c.receive(ctx, &stop); err != nil {
		return err
	}
	if stop.Ops > 0 {
		if err := server.verify(ctx, stop.Ops); err != nil {
			return err
		}
	}
	return c.send(spent)
}
