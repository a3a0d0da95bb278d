package main

import "context"

// A distantServer is a server in another process, on this host or another.
type distantServer interface {
	partner
	open(ctx context.Context, s spec, client card) (card, error)
	report(ctx context.Context) (hostReport, error)
}

// A conversation is the client's side of a control.
type conversation struct{ control *control }

// open has the peer make the server of s and connect it to the client.
func (c conversation) open(ctx context.Context, s spec, client card) (server card, err error) {
	if err = c.control.send(hello{Spec: s, Card: client}); err == nil {
		err = c.control.receive(ctx, &server)
	}
	return server, err
}

func (c conversation) begin(ctx context.Context, seed uint64) error {
	if err := c.control.send(roundStart{seed}); err != nil {
		return err
	}
	return c.control.receiveMark(ctx)
}

func (c conversation) finish(ctx context.Context, ops uint64) (spent cost, err error) {
	if err := c.control.sendMark(); err != nil {
		return spent, err
	}
	if err := c.control.receiveMark(ctx); err != nil {
		return spent, err
	}
	if err = c.control.send(roundEnd{ops}); err == nil {
		err = c.control.receive(ctx, &spent)
	}
	return spent, err
}

// report has the server of the connect test wait out timewait and give its account.
func (c conversation) report(ctx context.Context) (r hostReport, err error) {
	if err = c.control.sendMark(); err == nil {
		err = c.control.receive(ctx, &r)
	}
	return r, err
}
