// Pingpong bounces a message between two queue pairs and times the round trips.
// Either end may be rdma-core's ibv_rc_pingpong, or with -type its
// ibv_uc_pingpong, ibv_ud_pingpong or ibv_srq_pingpong -q 1.
//
//	pingpong -addr LOCAL [-type rc|uc|ud|srq] [-n rounds] [-s size] [-m mtu] [-p tcp-port] [SERVER]
//
// Without SERVER it waits for one client. The ends do not tell each other their
// -type, -n, -s and -m, so give both the same. UC and UD resend nothing, so
// there one lost packet fails the run. On one host:
//
//	pingpong -addr 127.0.0.1:0 &
//	pingpong -addr 127.0.0.1:0 127.0.0.1
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/goroce/goroce/verbs"
)

func main() {
	opt, err := parseFlags(os.Args[1:], os.Stdout)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "pingpong: %v\n%s\n", err, usage)
		os.Exit(2)
	}
	if err := run(opt, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "pingpong:", err)
		os.Exit(1)
	}
}

// linger is how long the device stays open after the last round. If our last
// ACK is lost the peer sends again, and rdma-core's tool asks for eight timeouts
// of 67 ms before that send fails.
const linger = 600 * time.Millisecond

func run(opt options, out io.Writer) error {
	dev, err := verbs.Open(opt.addr, &opt.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	e, err := newEnd(dev, opt)
	if err != nil {
		return err
	}

	self := e.qp.Endpoint()
	fmt.Fprintln(out, "local: ", describe(self))
	connect := func(peer verbs.Endpoint) error {
		fmt.Fprintln(out, "remote:", describe(peer))
		return e.connect(peer)
	}
	if err := exchange(opt, self, connect, out); err != nil {
		return err
	}

	start := time.Now()
	err = e.run()
	if err == nil {
		seconds, bytes := time.Since(start).Seconds(), 2*float64(opt.size)*float64(opt.rounds)
		fmt.Fprintf(out, "%d rounds of %d bytes in %.2f s: %.2f µs a round, %.2f Mbit/s\n",
			opt.rounds, opt.size, seconds, seconds*1e6/float64(opt.rounds), bytes*8/seconds/1e6)
	}
	if opt.kind.qpType == verbs.RC {
		time.Sleep(linger)
	}
	return err
}

func describe(e verbs.Endpoint) string {
	return fmt.Sprintf("%v, QPN %v, PSN %#x", e.Addr, e.QPN, uint32(e.PSN))
}
