package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/goroce/goroce/bench/internal/measure"
)

// The exit statuses.
const (
	exitOK = iota
	exitFailed
	exitUsage
)

func main() {
	measure.ServeIfChild()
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
		err = cmd.Profiles.During(func() error { return cmd.execute(ctx, stdout, stderr) })
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "bench:", err) // there is nowhere else to report to
		status = max(status, exitFailed)
	}
	return status
}

func (c *command) execute(ctx context.Context, stdout, stderr io.Writer) error {
	c.out.W, c.Log, c.LastOutput = stdout, log.New(stderr, "bench: ", 0), time.Now()
	if c.peers {
		if err := c.FindPeers(c.rows != nil); err != nil {
			return err
		}
		if c.rows == nil { // compare looks before each round
			c.WarnIfBusy(c.FreeCores())
		}
	}
	switch {
	case c.listen != "":
		return c.Serve(ctx, c.listen)
	case c.rows != nil:
		return c.compare(ctx)
	case c.svg != "":
		// A bad name must waste no run, and a run that fails must leave an old chart as it was.
		file, err := os.OpenFile(c.svg, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return fmt.Errorf("-svg: %w", err)
		}
		_ = file.Close() // nothing was written
	}
	return c.runPlan(ctx)
}

// runPlan prints each result of the plan as soon as it has been measured, and then draws the chart.
func (c *command) runPlan(ctx context.Context) error {
	var results []measure.Result
	for _, sec := range c.plan {
		for _, s := range slices.DeleteFunc(slices.Clone(sec.Specs), c.Lacks) {
			result, err := c.Measure(ctx, s)
			if err != nil {
				return fmt.Errorf("%v: %w", s, err)
			}
			if err := c.out.Print(sec.Title, result); err != nil {
				return err
			}
			results, c.LastOutput = append(results, result), time.Now()
		}
	}
	if c.svg == "" {
		return nil
	}
	return os.WriteFile(c.svg, drawSweep(results), 0o666)
}
