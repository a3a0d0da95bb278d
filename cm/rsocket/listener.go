package rsocket

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/cm"
)

// A Listener takes the connections to one port. It implements net.Listener, and is
// safe for concurrent use.
type Listener struct {
	bindings []binding
	cfg      Config
	closed   atomic.Bool

	// A goroutine takes requests, so that Dial need not wait for Accept.
	serving sync.WaitGroup
	ctx     context.Context // ends with the listener
	stop    context.CancelFunc
	ready   chan *Conn    // established; closed as that goroutine ends
	err     error         // why it does
	places  chan struct{} // holds one value for each request that waits

	confirming sync.WaitGroup
	mu         sync.Mutex // guards what follows, and sends on ready
	clients    map[netip.AddrPort]*client
	arrivals   uint64
	halfOpen   []*halfOpen // oldest first
}

func newListener(bindings []binding, cfg Config) *Listener {
	l := &Listener{
		bindings: bindings, cfg: cfg,
		ready: make(chan *Conn, cfg.Backlog), places: make(chan struct{}, mostWaiting), clients: map[netip.AddrPort]*client{},
	}
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.serving.Go(l.serve)
	return l
}

const notListening = "the Listener is not from Listen"

func (l *Listener) made() bool { return l != nil && l.bindings != nil }

// takeRequests returns why it has stopped.
func (l *Listener) takeRequests(b binding) error {
	for {
		r, err := b.requests.Next(l.ctx)
		if err != nil {
			return translate(err)
		}
		if err := l.admit(b.dev, r); err != nil {
			refuse(r, err)
		}
	}
}

// serve needs only one of the reasons: where there are several devices, none can close first.
func (l *Listener) serve() {
	var others sync.WaitGroup
	for _, b := range l.bindings[1:] {
		others.Go(func() { _ = l.takeRequests(b) })
	}
	l.err = l.takeRequests(l.bindings[0])
	others.Wait()
	l.mu.Lock()
	l.stop()
	for _, c := range l.clients {
		l.refuseWaiting(c, errListenerClosed)
	}
	l.mu.Unlock()
	l.confirming.Wait()
	close(l.ready)
	for c := range l.ready { // those that Accept has not taken
		c.abort()
	}
}

func refuse(r *cm.Request, why error) {
	text := translate(why).Error()
	_ = r.Reject([]byte(text[:min(len(text), cm.MaxRejectData)])) // fails if the client has gone
}

// Accept waits for the next connection that its client has confirmed, which is a
// [*Conn] and the caller's to close. It fails only when the listener or its device
// is closed. A client that cannot be served is refused with the reason, and not
// reported here.
func (l *Listener) Accept() (net.Conn, error) {
	if !l.made() {
		return nil, unmade("accept", notListening)
	}
	c, ok := <-l.ready
	l.mu.Lock()
	l.answerWaiting()
	l.mu.Unlock()
	switch {
	case l.closed.Load():
		if ok {
			c.abort()
		}
		return nil, l.opError("accept", net.ErrClosed)
	case !ok:
		return nil, l.opError("accept", l.err)
	}
	return c, nil
}

// Close frees the port, and resets the connections that Accept has not returned.
// On a device of the caller's it waits for no peer. If it is the last user of one of the
// process's, it closes that, which gives a silent peer a second. A second call fails with net.ErrClosed.
func (l *Listener) Close() error {
	if !l.made() {
		return unmade("close", notListening)
	}
	if l.closed.Swap(true) {
		return l.opError("close", net.ErrClosed)
	}
	for _, b := range l.bindings {
		_ = b.requests.Close() // never fails
	}
	l.stop()
	l.serving.Wait()
	releaseAll(l.bindings)
	return nil
}

// Addr returns the address to give to [Dial], in the form of [Conn.LocalAddr]. Of a
// listener on all addresses, it is loopback's.
func (l *Listener) Addr() net.Addr {
	if !l.made() {
		return nil
	}
	return netAddr(l.bindings[0].requests.Addr())
}

func (l *Listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Addr: l.Addr(), Err: err}
}
