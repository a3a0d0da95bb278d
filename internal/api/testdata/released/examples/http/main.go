// Http serves a page with net/http, over RDMA.
//
//	http -addr IP [-port N]
//
// From a Linux host with an RDMA device, unmodified curl can fetch it:
//
//	LD_PRELOAD=/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so curl http://IP:8080/
//
// It runs until it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/verbs"
)

func main() {
	addr := flag.String("addr", "", "the device's local IP `address`, with a UDP port if that is not 4791")
	port := flag.Uint("port", 8080, "the `port` in the URL; 0 picks a free one")
	flag.Parse()
	if *addr == "" || *port > math.MaxUint16 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "http: give -addr, a -port up to 65535 if any, and nothing else")
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *addr, nil, uint16(*port), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "http:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, addr string, cfg *verbs.Config, port uint16, out io.Writer) error {
	dev, err := verbs.Open(addr, cfg)
	if err != nil {
		return err
	}
	defer dev.Close()
	l, err := rsocket.Listen(dev, port, nil)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "serving http://%v/\n", l.Addr())

	server := &http.Server{Handler: http.HandlerFunc(greet), ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	// The connections close before the device, so that their peers see a clean end.
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace))
}

func greet(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "Hello, %s. This page came over RDMA.\n", r.RemoteAddr)
}
