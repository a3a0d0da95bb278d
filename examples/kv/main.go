// Kv is a key-value store whose server only lends its memory. Clients look keys up
// with READs, and change them with WRITEs under locks that they take by
// compare-and-swap. layout.go explains how.
//
//	kv serve &
//	kv put colour blue
//	kv get colour
//	kv incr visits
//	kv del colour
//
// All take -addr, the server's device, before the command.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

const usage = "usage: kv [-addr HOST:PORT] serve | get KEY | put KEY VALUE | del KEY | incr KEY"

// cmPort is the connection manager's port of every server.
const cmPort = 7379

func main() {
	addr := flag.String("addr", "127.0.0.1:4791", "the server's `host` and UDP port (for serve, port 0 picks one)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *addr, flag.Args(), os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kv:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, addr string, args []string, out io.Writer) error {
	words := map[string]int{"serve": 1, "get": 2, "put": 3, "del": 2, "incr": 2}
	if len(args) == 0 || len(args) != words[args[0]] {
		return fmt.Errorf("%q is not a command\n%s", args, usage)
	}
	server, err := verbs.LookupAddr(ctx, addr)
	if err != nil {
		return fmt.Errorf("-addr: %w", err)
	}
	if args[0] == "serve" {
		return runServer(ctx, server, out)
	}
	return runClient(ctx, server, args, out)
}

func runServer(ctx context.Context, addr netip.AddrPort, out io.Writer) error {
	dev, err := verbs.Open(addr.String(), nil)
	if err != nil {
		return err
	}
	defer dev.Close()
	s, err := newServer(dev, 256, 8192)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "serving on", dev.Addr())
	return s.serve(ctx)
}

func runClient(ctx context.Context, server netip.AddrPort, args []string, out io.Writer) error {
	local, err := verbs.SourceFor(server.Addr()) // the address that reaches it
	if err != nil {
		return err
	}
	dev, err := verbs.Open(netip.AddrPortFrom(local, 0).String(), nil)
	if err != nil {
		return err
	}
	defer dev.Close() // also disconnects
	c, err := dial(ctx, dev, server)
	if errors.Is(err, cm.ErrUnreachable) {
		return fmt.Errorf("is `kv serve` running? %w", err)
	}
	if err != nil {
		return err
	}

	var result any // a string or a number
	key := args[1]
	switch args[0] {
	case "put":
		return c.put(ctx, key, args[2])
	case "del":
		return c.del(ctx, key)
	case "get":
		result, err = c.get(ctx, key)
	case "incr":
		result, err = c.incr(ctx, key)
	}
	if err == nil {
		fmt.Fprintln(out, result)
	}
	return err
}
