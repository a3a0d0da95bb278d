package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"
)

// The exit statuses.
const (
	exitOK = iota
	exitFailed
	exitUsage
)

func main() {
	if os.Getenv(peerEnv) != "" {
		os.Exit(peerMain())
	}
	os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

// run is the whole command. It returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	status := exitOK
	cmd, err := parseCommand(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		_, err = io.WriteString(stdout, usage())
	case err != nil:
		status, err = exitUsage, fmt.Errorf("%w\nRun with -h for the tests and flags", err)
	default:
		cmd.log = journal{w: stderr, last: time.Now()}
		err = cmd.profiles.during(func() error { return cmd.execute(ctx, stdout) })
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "bench:", err) // there is nowhere else to report to
		status = max(status, exitFailed)
	}
	return status
}

func (c *command) execute(ctx context.Context, w io.Writer) error {
	if c.peers {
		if err := c.findPeers(); err != nil {
			return err
		}
		if c.rows == nil { // compare looks before each round
			c.log.warnIfBusy(c.freeCores())
		}
	}
	switch {
	case c.stock:
		return c.againstStock(ctx, w)
	case c.listen != "":
		return c.serveHosts(ctx)
	case c.rows != nil:
		return c.compare(ctx, w)
	case c.remote != "":
		if err := c.fitToRemote(ctx); err != nil {
			return err
		}
	}
	if c.svg != "" {
		return c.sweepAndDraw(ctx, c.printer(w))
	}
	_, err := c.runPlan(ctx, c.printer(w))
	return err
}

func (c *command) printer(w io.Writer) printer {
	if c.json {
		return jsonLines{w}
	}
	return &table{w: w, percentiles: c.percentiles}
}

// runPlan prints each result as soon as it has been measured.
func (c *command) runPlan(ctx context.Context, out printer) (results []outcome, err error) {
	for _, sec := range c.plan {
		for _, s := range sec.specs {
			if c.lacks(s) {
				continue
			}
			r, err := c.measure(ctx, s)
			if err != nil {
				return nil, fmt.Errorf("%v: %w", s, err)
			}
			if err := out.print(sec.title, r); err != nil {
				return nil, err
			}
			results, c.log.last = append(results, r), time.Now()
		}
	}
	return results, nil
}
