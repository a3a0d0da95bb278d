package main

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

func runClient(ctx context.Context, opt options, out *log.Logger) error {
	server, _, err := resolve(opt.addr)
	if err != nil {
		return fmt.Errorf("-a: %w", err)
	}
	if server.Addr().IsUnspecified() || server.Port() == 0 {
		return fmt.Errorf("-a is %s: a client needs the very address and UDP port that its server has", opt.addr)
	}
	dev, err := openClient(opt, server, out)
	if err != nil {
		return err
	}
	defer dev.Close() // also disconnects, and waits until the server knows
	c, err := newClient(dev, opt.size)
	if err != nil {
		return err
	}
	to := cm.Addr{Device: server, Port: uint16(opt.port)}
	out.Printf("connecting to %v from %v", to, dev.Addr())
	if _, err := cm.Connect(ctx, c.qp, to, params); err != nil {
		return err
	}

	done := 0
	defer func() { out.Printf("%d pings of %d bytes", done, opt.size) }()
	for ; opt.count == 0 || done < opt.count; done++ {
		sent := pingText(done, opt.size)
		echo, err := c.ping(ctx, sent)
		if err != nil {
			return fmt.Errorf("ping %d: %w", done, err)
		}
		if opt.validate && !bytes.Equal(sent, echo) {
			at := 0
			for sent[at] == echo[at] {
				at++
			}
			return fmt.Errorf("ping %d: byte %d came back as %#02x, not %#02x", done, at, echo[at], sent[at])
		}
		if opt.verbose {
			out.Printf("ping data: %s", beforeNUL(echo))
		}
	}
	return nil
}

// pingText returns what rdma-core's tool sends in its nth ping.
func pingText(n, size int) []byte {
	const letters = 'z' - 'A' + 1
	text := fmt.Appendf(make([]byte, 0, size), "rdma-ping-%d: ", n)
	for i := n % letters; len(text) < size; i++ {
		text = append(text, byte('A'+i%letters))
	}
	return append(text[:size-1], 0)
}

func beforeNUL(text []byte) []byte {
	text, _, _ = bytes.Cut(text, []byte{0})
	return text
}

type client struct {
	*end
	source, sink     []byte
	sourceMR, sinkMR *verbs.MR
}

// newClient returns a client that is not connected yet. Closing dev frees it.
func newClient(dev *verbs.Device, size int) (_ *client, err error) {
	c := &client{source: make([]byte, size), sink: make([]byte, size)}
	c.end, err = newEnd(dev)
	if err != nil {
		return nil, err
	}
	c.sourceMR, err = c.pd.RegMR(c.source, verbs.AccessRemoteRead)
	if err != nil {
		return nil, err
	}
	c.sinkMR, err = c.pd.RegMR(c.sink, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	return c, err
}

// ping returns what the server makes of text, which is good until the next call.
func (c *client) ping(ctx context.Context, text []byte) ([]byte, error) {
	c.sourceMR.Do(func() { copy(c.source, text) }) // a late copy of the last READ may still be served
	for _, mr := range []*verbs.MR{c.sourceMR, c.sinkMR} {
		if err := c.send(ctx, advert{mr.Addr(), mr.RKey(), uint32(len(text))}); err != nil {
			return nil, err
		}
		if _, err := c.receive(ctx); err != nil {
			return nil, err
		}
	}
	return c.sink, nil
}
