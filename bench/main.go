package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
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
		err = cmd.profiles.during(func() error { return cmd.execute(ctx, stdout) })
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "bench:", err) // there is nowhere else to report to
		status = max(status, exitFailed)
	}
	return status
}

// execute prints each result as soon as it has been measured.
func (c *command) execute(ctx context.Context, w io.Writer) error {
	var out printer = &table{w: w, percentiles: c.percentiles}
	if c.json {
		out = jsonLines{w}
	}
	for _, sec := range c.plan {
		for _, s := range sec.specs {
			r, err := c.measure(ctx, s)
			if err != nil {
				return fmt.Errorf("%v: %w", s, err)
			}
			if err := out.print(sec.title, r); err != nil {
				return err
			}
		}
	}
	return nil
}
