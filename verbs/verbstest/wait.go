package verbstest

import (
	"context"
	"errors"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

// await calls wait with a context that ends after the network's timeout.
func (n *Net) await(what func() string, wait func(context.Context) error) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), n.opts.Timeout)
	defer cancel()
	err := wait(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		n.timedOut(what())
	}
	n.must(err)
}

// Wait returns the next completion of any CQ, whatever its status. If none comes
// in time it fails the test, saying what each request on the network waits for.
func (n *Net) Wait(cq *verbs.CQ) verbs.WC {
	n.test().Helper()
	n.require(cq != nil, "Wait: cq is nil")
	var wcs [1]verbs.WC
	n.await(func() string { return "completion on " + cq.String() }, func(ctx context.Context) error {
		_, err := cq.Wait(ctx, wcs[:])
		return err
	})
	return wcs[0]
}

// Next is [Net.Wait] on e's CQ.
func (e *End) Next() verbs.WC {
	e.test().Helper()
	return e.Net.Wait(e.CQ)
}

// Expect waits for the next completion, which must be that of request id and
// have the given status.
func (e *End) Expect(id uint64, status verbs.Status) verbs.WC {
	e.test().Helper()
	wc := e.Next()
	if wc.ID != id || wc.Status != status {
		e.Net.t.Fatalf("verbstest: want request %d to end with %v, got %s", id, status, describe(wc))
	}
	return wc
}

// Done waits for the next completion, which must be the success of request id.
func (e *End) Done(id uint64) verbs.WC {
	e.test().Helper()
	return e.Expect(id, verbs.StatusSuccess)
}

func describe(wc verbs.WC) string {
	if err := wc.Err(); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("the success of %v %d on QP %v", wc.Op, wc.ID, wc.QPN)
}

// Quiet fails the test if e's CQ holds a completion. It does not wait, so in a
// bubble call synctest.Wait or time.Sleep first.
func (e *End) Quiet() {
	e.test().Helper()
	var wcs [1]verbs.WC
	n, err := e.CQ.Poll(wcs[:])
	e.Net.must(err)
	if n > 0 {
		e.Net.t.Fatalf("verbstest: want no completion, got %s", describe(wcs[0]))
	}
}

// Event waits for the next event of e's device, which must be of the given type.
func (e *End) Event(want verbs.EventType) (event verbs.Event) {
	e.test().Helper()
	e.Net.await(func() string { return want.String() + " event" }, func(ctx context.Context) (err error) {
		event, err = e.Dev.NextEvent(ctx)
		return err
	})
	if event.Type != want {
		e.Net.t.Fatalf("verbstest: want a %v event, got %v", want, event)
	}
	return event
}
