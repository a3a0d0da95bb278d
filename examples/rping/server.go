package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// A caller is a client that waits for an answer, and the device that it called.
type caller struct {
	*cm.Request
	dev *verbs.Device
}

func runServer(ctx context.Context, opt options, out *log.Logger) error {
	addr, _, err := resolve(opt.addr)
	if err != nil {
		return fmt.Errorf("-a: %w", err)
	}
	addrs, err := expand(addr)
	if err != nil {
		return err
	}
	listeners := map[*verbs.Device]*cm.Listener{}
	for _, addr := range addrs {
		dev, err := verbs.Open(addr.String(), opt.device)
		if err != nil {
			return err
		}
		defer dev.Close()
		listeners[dev], err = cm.Listen(dev, uint16(opt.port), nil)
		if err != nil {
			return err
		}
		out.Printf("listening on %v", listeners[dev].Addr())
	}

	var running sync.WaitGroup
	defer running.Wait()
	listening, stopListening := context.WithCancelCause(ctx)
	defer stopListening(nil)
	callers := make(chan caller)
	for dev, l := range listeners {
		running.Go(func() { stopListening(forward(listening, dev, l, callers)) })
	}
	for {
		select {
		case <-listening.Done():
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return context.Cause(listening)
		case c := <-callers:
			if !opt.persistent {
				stopListening(nil)
				return serve(ctx, c, opt.verbose, out)
			}
			running.Go(func() {
				if err := serve(ctx, c, opt.verbose, out); err != nil && ctx.Err() == nil {
					out.Print(err)
				}
			})
		}
	}
}

// forward hands over l's requests until ctx ends, and then closes l.
func forward(ctx context.Context, dev *verbs.Device, l *cm.Listener, callers chan<- caller) error {
	defer l.Close()
	for {
		r, err := l.Next(ctx)
		if err != nil {
			return err
		}
		select {
		case callers <- caller{r, dev}:
		case <-ctx.Done():
			return r.Reject(nil)
		}
	}
}

// serve answers a client's pings until it disconnects.
func serve(ctx context.Context, c caller, verbose bool, out *log.Logger) error {
	e, err := newEnd(c.dev)
	if err != nil {
		return errors.Join(err, c.Reject(nil))
	}
	defer e.close()
	if _, err := c.Accept(e.qp, params); err != nil {
		_ = c.Reject(nil) // fails if the client has given up, which err says too
		return err
	}

	buf := make([]byte, maxSize)
	for done := 0; ; done++ {
		text, err := fetch(ctx, e, buf)
		if err == nil {
			if verbose {
				out.Printf("server ping data: %s", beforeNUL(text))
			}
			err = giveBack(ctx, e, text)
		}
		if errors.Is(err, cm.ErrDisconnected) {
			out.Printf("%v has disconnected", c.RemoteAddr())
			return nil
		}
		if err != nil {
			return fmt.Errorf("ping %d of %v: %w", done, c.RemoteAddr(), err)
		}
	}
}

// fetch READs a ping into buf, and returns it up to and including its first NUL.
func fetch(ctx context.Context, e *end, buf []byte) ([]byte, error) {
	source, err := e.receive(ctx)
	if err != nil {
		return nil, err
	}
	if source.Length > maxSize {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", source.Length, maxSize)
	}
	text := buf[:source.Length]
	if err := e.do(ctx, verbs.OpRead, text, source); err != nil {
		return nil, err
	}
	return text[:min(len(beforeNUL(text))+1, len(text))], nil
}

// giveBack asks where the client wants text, and WRITEs it there.
func giveBack(ctx context.Context, e *end, text []byte) error {
	if err := e.send(ctx, advert{}); err != nil {
		return err
	}
	sink, err := e.receive(ctx)
	if err != nil {
		return err
	}
	if sink.Length < uint32(len(text)) {
		return fmt.Errorf("it has %d bytes, and the client has room for %d", len(text), sink.Length)
	}
	if err := e.do(ctx, verbs.OpWrite, text, sink); err != nil {
		return err
	}
	return e.send(ctx, advert{})
}
