package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// giveUp is long enough for either side to drop a silent peer.
var giveUp = 2 * (2*params.KeepAlive + params.Timeout)

// A world is a hub, machines for its clients, and the tickets that those got.
type world struct {
	t        *testing.T
	net      *verbstest.Net
	dev      *verbs.Device
	hub      *hub
	stop     func() error // ends serve, and returns its result
	machines []machine

	mu      sync.Mutex
	tickets []uint64
}

type machine struct {
	dev *verbs.Device
	pd  *verbs.PD
}

// inWorld runs test in virtual time. Afterwards synctest fails it for a
// goroutine that is left, and verbstest for a QP or any other open object.
func inWorld(t *testing.T, slots int, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, net: verbstest.NewNet(t, nil)}
		w.dev = w.net.Open()
		w.start(slots)
		for range 3 {
			dev := w.net.Open()
			pd, err := newClientPD(dev)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, pd.Close()) })
			w.machines = append(w.machines, machine{dev, pd})
		}
		defer func() {
			h := w.hub
			assert.NoError(t, errors.Join(w.stop(), h.srq.Close(), h.cq.Close(), h.mr.Close(), h.pd.Close()))
		}()
		test(t, w)
	})
}

func (w *world) start(slots int) {
	h, err := newHub(w.dev, slots)
	require.NoError(w.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- h.serve(ctx) }()
	w.hub, w.stop = h, sync.OnceValue(func() error { cancel(); return <-served })
}

// each runs n calls of f at once, none of which may fail.
func (w *world) each(n int, f func(i int) error) {
	w.t.Helper()
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = f(i) })
	}
	calls.Wait()
	for i, err := range errs {
		require.NoError(w.t, err, "client %d", i)
	}
}

// dial connects n clients from m, which close with the test at the latest.
func (w *world) dial(m machine, n int) []*client {
	w.t.Helper()
	clients := make([]*client, n)
	w.each(n, func(i int) (err error) {
		clients[i], err = dial(w.t.Context(), m.pd, w.hub.listener.Addr())
		if err == nil {
			w.t.Cleanup(func() { _ = clients[i].close() })
		}
		return err
	})
	return clients
}

func (w *world) record(tickets ...uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tickets = append(w.tickets, tickets...)
}

// take has each client take a ticket.
func (w *world) take(clients []*client) {
	w.t.Helper()
	w.each(len(clients), func(i int) error {
		ticket, err := clients[i].take(w.t.Context())
		w.record(ticket)
		return err
	})
}

// fail has each client ask for a ticket in vain.
func (w *world) fail(clients []*client) {
	w.t.Helper()
	w.each(len(clients), func(i int) error {
		if _, err := clients[i].take(w.t.Context()); err == nil {
			return errors.New("got a ticket")
		}
		return nil
	})
}

// settle waits until the hub has noticed who is gone. It must then have so many
// clients, and all its receives.
func (w *world) settle(clients int) {
	w.t.Helper()
	time.Sleep(giveUp)
	synctest.Wait()
	require.Equal(w.t, clients, len(w.hub.slots), "clients")
	require.Equal(w.t, buffers, w.hub.srq.Len(), "a receive has not returned to the SRQ")
}

// checkTickets requires that the clients got the tickets 1 to n, once each.
func (w *world) checkTickets(n int) {
	w.t.Helper()
	require.Equal(w.t, n, len(w.tickets))
	for i, ticket := range slices.Sorted(slices.Values(w.tickets)) {
		if ticket != uint64(i+1) {
			w.t.Fatalf("got ticket %d in place of %d", ticket, i+1)
		}
	}
}

func TestThousandsComeAndGo(t *testing.T) {
	const n = crowd
	inWorld(t, n+n/10, func(t *testing.T, w *world) {
		loss := w.net.Faults.Add(fault.Loss(0.02))
		copies := w.net.Faults.Add(fault.Rule{Probability: 0.02, Do: fault.Duplicate()})
		var clients []*client
		for _, m := range w.machines {
			clients = append(clients, w.dial(m, n/len(w.machines))...)
		}
		w.take(clients)
		require.Equal(t, n, len(w.hub.slots))

		// One by one they leave, and others pay a visit in their place.
		w.each(n, func(i int) error {
			time.Sleep(time.Duration(i) * time.Millisecond)
			left := clients[i].close()
			m := w.machines[i%len(w.machines)]
			tickets, err := visit(t.Context(), m.pd, w.hub.listener.Addr())
			w.record(tickets...)
			return errors.Join(left, err)
		})
		w.settle(0)
		w.checkTickets(n + n*ticketsPerVisit)
		assert.Positive(t, loss.Hits())
		assert.Positive(t, copies.Hits())
	})
}

func TestPartition(t *testing.T) {
	const n = 20
	inWorld(t, 2*n, func(t *testing.T, w *world) {
		far, near := w.dial(w.machines[0], n), w.dial(w.machines[1], n)

		// A short one only delays. The requests arrive, and their answers do not.
		cut := w.net.Faults.Add(fault.OneWayPartition(w.dev.Addr(), w.machines[0].dev.Addr()))
		time.AfterFunc(params.Timeout/2, cut.Remove)
		w.take(slices.Concat(far, near))
		assert.Positive(t, cut.Hits())
		w.settle(2 * n)

		// A long one ends the connections across it, and no others.
		cut = w.net.Faults.Add(fault.Partition(w.dev.Addr(), w.machines[0].dev.Addr()))
		w.take(near)
		w.fail(far)
		w.settle(n)

		cut.Remove()
		w.take(slices.Concat(w.dial(w.machines[0], n), near))
		w.settle(2 * n)
		w.checkTickets(5 * n)
	})
}

func TestClientsCrash(t *testing.T) {
	const n = 20
	inWorld(t, 2*n, func(t *testing.T, w *world) {
		doomed, others := w.dial(w.machines[0], n), w.dial(w.machines[1], n)
		// Half die idle, and half with a reply that the hub still waits on.
		acks := w.net.Faults.Add(fault.Rule{Match: fault.Match{From: w.machines[0].dev.Addr(), Kind: fault.Ack}, Do: fault.Drop()})
		w.take(doomed[:n/2])
		assert.Positive(t, acks.Hits())
		w.net.Crash(w.machines[0].dev)
		w.take(others)
		w.settle(n)

		w.take(w.dial(w.machines[2], n)) // in the slots of the dead
		w.checkTickets(n/2 + 2*n)
	})
}

func TestHubCrashes(t *testing.T) {
	const n = 20
	inWorld(t, n, func(t *testing.T, w *world) {
		clients := w.dial(w.machines[0], n)
		w.net.Crash(w.dev)
		synctest.Wait()
		require.ErrorIs(t, w.stop(), verbs.ErrClosed)

		// The old clients get nothing from a new hub at the same address.
		dev, err := verbs.Open(w.dev.Addr().String(), w.net.DeviceConfig())
		require.NoError(t, err)
		t.Cleanup(func() { _ = dev.Close() })
		w.dev = dev
		w.start(n)
		w.fail(clients)
		w.take(w.dial(w.machines[0], n))
		w.settle(n)
		w.checkTickets(n)
	})
}

func TestBadRequestsCostNoBuffer(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		clients := w.dial(w.machines[0], 2)
		require.NoError(t, clients[0].send(make([]byte, requestSize-1)))
		require.NoError(t, clients[1].send(make([]byte, requestSize+1)))
		w.settle(0)
	})
}

// The test stands in for serve, so as to poll late.
func TestClientLeavesBeforeItsRequestIsPolled(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		h, ctx := w.hub, t.Context()
		err := w.stop()
		require.NoError(t, err)
		h.listener, err = cm.Listen(w.dev, cmPort, nil)
		require.NoError(t, err)
		defer h.listener.Close()
		go func() {
			r, err := h.listener.Next(ctx)
			if assert.NoError(t, err) {
				assert.NoError(t, h.serveClient(ctx, r))
			}
		}()
		c := w.dial(w.machines[0], 1)[0]
		require.NoError(t, c.send(make([]byte, requestSize)))
		time.Sleep(time.Second)
		require.NoError(t, c.close())
		time.Sleep(time.Second)

		go func() { _ = h.poll(ctx) }() // ends when the CQ closes
		w.settle(0)
	})
}

func TestFullHubRejects(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		m := w.machines[0]
		w.dial(m, 1)
		_, err := dial(t.Context(), m.pd, w.hub.listener.Addr())
		var rejection *cm.RejectError
		require.ErrorAs(t, err, &rejection)
		assert.Contains(t, string(rejection.Data), "the hub is full")
	})
}
