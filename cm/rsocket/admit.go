package rsocket

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// A client is a device that has requests waiting or connections half-open.
type client struct {
	addr        netip.AddrPort
	waiting     []waitingRequest // oldest first
	halfOpen    int
	confirmedAt time.Time // when it last confirmed a connection
}

type waitingRequest struct {
	*cm.Request
	dev     *verbs.Device
	peer    hello
	arrival uint64
}

// A halfOpen is a connection whose request has been answered, and whose client has
// yet to confirm. It has its receive buffer already, as the answer offers that.
type halfOpen struct {
	client *client
	conn   *Conn // not started
	link   *cm.Conn
	peer   hello
	since  time.Time
}

const (
	// A listener's half-open connections are bounded by these as well as by Backlog.
	// There is always room for one.
	mostHalfOpen      = 256
	mostHalfOpenBytes = 32 << 20

	// mostWaiting bounds the requests that a listener has taken and not answered.
	// Further ones stay in the connection manager's backlog.
	mostWaiting = 16384
)

var errSilent = errors.New("the client's device has confirmed no connection in time")

// admit adds r to those that wait, once there is room for it.
func (l *Listener) admit(dev *verbs.Device, r *cm.Request) error {
	peer, err := parseHello(r.PeerParams().Data)
	if err != nil {
		return err
	}
	select {
	case l.places <- struct{}{}:
	case <-r.Context().Done(): // which also tells that the device has closed
		return context.Cause(r.Context())
	case <-l.ctx.Done():
		return errListenerClosed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	addr := r.RemoteAddr().Device
	if l.clients[addr] == nil {
		l.clients[addr] = &client{addr: addr}
	}
	l.arrivals++
	l.clients[addr].waiting = append(l.clients[addr].waiting, waitingRequest{r, dev, peer, l.arrivals})
	l.answerWaiting()
	return nil
}

// answerWaiting answers requests, oldest first, for as long as there is room. A device
// gets a place only while it holds fewer than half as many as are free. So one that is
// silent never takes them all, and none has to be taken back from one that is only slow.
func (l *Listener) answerWaiting() {
	most := max(1, min(mostHalfOpen, mostHalfOpenBytes/firstSize(l.cfg.ReceiveBuffer)))
	for l.ctx.Err() == nil {
		free := min(most, l.cfg.Backlog-len(l.ready)) - len(l.halfOpen)
		if free <= 0 {
			return
		}
		var next *client
		for _, c := range l.clients {
			if len(c.waiting) > 0 && 2*c.halfOpen < free && (next == nil || c.waiting[0].arrival < next.waiting[0].arrival) {
				next = c
			}
		}
		if next == nil {
			return
		}
		r := l.take(next)
		if err := l.answer(next, r); err != nil {
			refuse(r.Request, err)
		}
		l.forgetIdle(next)
	}
}

func (l *Listener) take(c *client) waitingRequest {
	r := c.waiting[0]
	c.waiting[0], c.waiting = waitingRequest{}, c.waiting[1:]
	<-l.places
	return r
}

func (l *Listener) refuseWaiting(c *client, why error) {
	for len(c.waiting) > 0 {
		refuse(l.take(c).Request, why)
	}
	l.forgetIdle(c)
}

func (l *Listener) forgetIdle(c *client) {
	if c.halfOpen+len(c.waiting) == 0 {
		delete(l.clients, c.addr)
	}
}

// answer makes a half-open connection, for which there must be room.
func (l *Listener) answer(from *client, r waitingRequest) error {
	if r.Context().Err() != nil {
		return context.Cause(r.Context())
	}
	c, err := newConn(r.dev, l.cfg)
	if err != nil {
		return err
	}
	link, err := r.Accept(c.ep.qp, l.cfg.params(c.ep.hello()))
	if err != nil {
		c.ep.close()
		return err
	}
	h := &halfOpen{from, c, link, r.peer, time.Now()}
	from.halfOpen++
	l.halfOpen = append(l.halfOpen, h)
	l.confirming.Go(func() {
		err := link.Established(l.ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.resolve(h)
		if errors.Is(err, cm.ErrTimeout) && from.confirmedAt.Before(h.since) {
			l.refuseWaiting(from, errSilent)
		}
		l.answerWaiting()
	})
	return nil
}

// resolve passes h on to Accept if its client has confirmed, and otherwise frees it.
// Older ones that are confirmed go first, whichever goroutine has woken first.
func (l *Listener) resolve(h *halfOpen) {
	for _, o := range slices.Clone(l.halfOpen[:slices.Index(l.halfOpen, h)+1]) {
		switch {
		case o.link.Established(noWait) == nil:
			o.conn.start(o.link, o.peer)
			o.client.confirmedAt = time.Now()
			l.ready <- o.conn
		case o == h:
			o.conn.ep.close() // which disconnects too
		default:
			continue
		}
		i := slices.Index(l.halfOpen, o)
		l.halfOpen = slices.Delete(l.halfOpen, i, i+1)
		o.client.halfOpen--
		l.forgetIdle(o.client)
	}
}
