package measure

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// An acceptor is the server of the connect test. One goroutine accepts, and
// another verifies messages and on UC echoes them.
type acceptor struct {
	*host
	listener *cm.Listener
	// mu is held to add a connection and to use one, since a message can
	// arrive before Accept has returned.
	mu sync.Mutex
}

// serve does the one round, and then sends its report.
func (a *acceptor) serve() {
	if a.err == nil {
		a.listener, a.err = cm.Listen(a.dev, 0, &cm.ListenConfig{Type: a.Spec.QPType()})
	}
	a.swap(Address{Listener: a.listener.Addr()})
	ctx, stop := context.WithCancel(a.ctx)
	start := func(seed uint64) {
		a.prepare(seed)
		a.spawn(func() error { return repeat(ctx, a.accept) })
		a.spawn(func() error { return repeat(ctx, a.receive) })
	}
	a.round(nil, 0, work{prepare: start, verify: func(ops uint64) error {
		stop()
		// On RC the device acknowledges messages before they are verified, so some may be left.
		return cmp.Or(a.join(), repeat(ctx, a.receive), a.verify(ops))
	}})
	stop()
	a.record(a.join())
	a.Send(a.report)
}

// repeat calls f until it fails, or says that ctx has ended.
func repeat(ctx context.Context, f func(context.Context) error) error {
	for {
		if err := f(ctx); errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (a *acceptor) accept(ctx context.Context) error {
	r, err := a.listener.Next(ctx)
	if err != nil {
		return err
	}
	number := binary.BigEndian.Uint32(r.PeerParams().Data)
	if number >= uint32(len(a.conns)) || a.conns[number].qp != nil {
		return fmt.Errorf("%w: a request for connection %d, which is not one still to come", errWrongData, number)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	c := &a.conns[number]
	c.qp, err = a.createQP(int(number))
	if err != nil {
		return err
	}
	c.goroutines = a.sampleGoroutines()
	c.conn, err = r.Accept(c.qp, nil)
	if errors.Is(err, cm.ErrRejected) {
		return nil // the client has given up, and counts that
	}
	return err
}

// receive handles some completions. Those that are ready come before the end of ctx.
func (a *acceptor) receive(ctx context.Context) error {
	n, err := a.cq.Wait(ctx, a.wcs[:])
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := 0; i < n && err == nil; i++ {
		err = a.complete(&a.wcs[i])
	}
	return err
}

// complete sends the buffer of wc on its way: back as an echo, or to the SRQ.
func (a *acceptor) complete(wc *verbs.WC) error {
	if wc.Status != verbs.StatusSuccess && wc.Status != verbs.StatusFlushed {
		return wc.Err()
	}
	if wc.Status == verbs.StatusSuccess && wc.Queue == verbs.RecvQueue {
		if err := a.take(wc); err != nil {
			return err
		}
		if a.echoes {
			// A queue fills only with echoes that the client has given up on.
			if err := a.postSend(wc.ID, wc.Imm); !errors.Is(err, verbs.ErrQueueFull) {
				return err
			}
		}
	}
	return a.postRecv(wc.ID)
}
