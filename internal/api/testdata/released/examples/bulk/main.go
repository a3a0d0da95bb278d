// Bulk moves data as a storage client does in a kernel. Goroutines share a few
// QPs and a pool of fast-registration regions. For each transfer one maps its
// pages under a fresh key and sends that key to a server, which READs the pages,
// WRITEs their complement back and answers.
//
//	bulk [-net udp|sim] [-rotations n]
//
// Both ends run in this process, on UDP loopback or on the simulated fabric.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

const (
	numQPs     = 4
	numWorkers = 16
	numRegions = 8 // and so the most transfers under way
	numPages   = 4 // in a transfer
	pageSize   = 4096

	defaultRotations = 600
)

func main() {
	network := flag.String("net", "udp", "the `network`: udp for loopback, or sim")
	rotations := flag.Int("rotations", defaultRotations, "`number` of keys that each region goes through")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if _, err := run(context.Background(), *network, *rotations, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bulk:", err)
		os.Exit(1)
	}
}

var networks = map[string]transport.Network{"udp": udp.New(nil), "sim": sim.New(nil)}

func run(ctx context.Context, network string, rotations int, out io.Writer) ([]*region, error) {
	switch {
	case rotations < 1:
		return nil, fmt.Errorf("-rotations is %d, not 1 or more", rotations)
	case networks[network] == nil:
		return nil, fmt.Errorf("-net is %q, not udp or sim", network)
	}
	return runOn(ctx, verbs.Config{Network: networks[network]}, rotations, out)
}

func runOn(ctx context.Context, cfg verbs.Config, rotations int, out io.Writer) ([]*region, error) {
	clientDev, err := verbs.Open("127.0.0.1:0", &cfg)
	if err != nil {
		return nil, err
	}
	defer clientDev.Close()
	serverDev, err := verbs.Open("127.0.0.1:0", &cfg)
	if err != nil {
		return nil, err
	}
	defer serverDev.Close()

	c, err := newClient(clientDev, rotations)
	if err != nil {
		return nil, err
	}
	services := []func(context.Context) error{c.dispatch}
	for _, qp := range c.qps {
		s, err := newServer(serverDev)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(qp.Connect(s.qp.Endpoint(), nil), s.qp.Connect(qp.Endpoint(), nil)); err != nil {
			return nil, err
		}
		services = append(services, s.serve)
	}

	start := time.Now()
	if err := runAll(ctx, c.work, services); err != nil {
		return nil, err
	}
	fmt.Fprintf(out, "%d transfers verified in %.2f s: %d goroutines, %d QPs, %d regions\n",
		numRegions*rotations, time.Since(start).Seconds(), numWorkers, numQPs, numRegions)
	for _, r := range c.regions {
		fmt.Fprintf(out, "region %d: %d rotations, from key %v to %v\n", r.id, r.rotations, r.firstKey, r.mr.RKey())
	}
	return c.regions, nil
}

// runAll runs the services until numWorkers copies of work have returned. The
// first error stops them all.
func runAll(ctx context.Context, work func(context.Context) error, services []func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var workers, background sync.WaitGroup
	defer background.Wait()
	defer stop(nil)
	for _, service := range services {
		background.Go(func() { stop(service(ctx)) })
	}
	for range numWorkers {
		workers.Go(func() {
			if err := work(ctx); err != nil {
				stop(err)
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}
