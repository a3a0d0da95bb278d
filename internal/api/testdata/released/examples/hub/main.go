// Hub is a server for thousands of clients that come and go. However many they
// are, it has one shared receive queue of 64 buffers, one completion queue, and
// one goroutine that polls. It hands out numbered tickets.
//
//	hub [-clients N]
//
// It runs the server and its clients on two UDP sockets of the loopback interface.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

const ticketsPerVisit = 5

func main() {
	clients := flag.Int("clients", 3000, "the `number` of clients")
	flag.Parse()
	if *clients < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "hub: give a positive number of -clients if any, and nothing else")
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*clients, nil, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "hub:", err)
		os.Exit(1)
	}
}

func run(clients int, cfg *verbs.Config, out io.Writer) error {
	hubDev, err := verbs.Open("127.0.0.1:0", cfg)
	if err != nil {
		return err
	}
	defer hubDev.Close()
	h, err := newHub(hubDev, clients)
	if err != nil {
		return err
	}
	dev, err := verbs.Open("127.0.0.1:0", cfg)
	if err != nil {
		return err
	}
	defer dev.Close()
	pd, err := newClientPD(dev)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(context.Background())
	served := make(chan error, 1)
	go func() { served <- h.serve(ctx) }()
	var visits sync.WaitGroup
	for range clients {
		visits.Go(func() {
			if _, err := visit(ctx, pd, h.listener.Addr()); err != nil {
				stop(err)
			}
		})
	}
	visits.Wait()
	stop(nil)
	if err := <-served; err != nil { // the first failure, its own or a client's
		return err
	}
	_, err = fmt.Fprintf(out, "%d clients took %d tickets\n", clients, h.tickets)
	return err
}

// visit connects, takes some tickets, and leaves.
func visit(ctx context.Context, pd *verbs.PD, to cm.Addr) (tickets []uint64, err error) {
	c, err := dial(ctx, pd, to)
	if err != nil {
		return nil, err
	}
	defer c.close()
	for range ticketsPerVisit {
		ticket, err := c.take(ctx)
		if err != nil {
			return tickets, err
		}
		tickets = append(tickets, ticket)
	}
	return tickets, nil
}
