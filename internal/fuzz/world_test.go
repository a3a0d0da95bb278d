package fuzz

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// A world is the device, its program, its peers, and the model of them all.
type world struct {
	dice
	t       *testing.T
	story   []func() string   // for the report of a failure
	reached map[string]uint64 // how often each thing has worked

	kit       *verbstest.Net // nil unless the device is watched
	dev       *verbs.Device
	pds       [2]*verbs.PD // dmaPD is the second
	cq        *verbs.CQ
	srq       *verbs.SRQ
	group     netip.AddrPort
	qps       []*queuePair
	bystander *verbs.QP

	// QPs connect to peer. Whatever stranger sends to them must be dropped.
	peer, stranger *host

	memory
	ledger
	manager
}

const (
	dmaPD        = 1
	bystanderQPN = 0xb0b
	qkey         = 0x1234
)

// expired makes a call that would wait return what there is.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newWorld(t *testing.T, d dice) *world {
	w := &world{dice: d, t: t, reached: map[string]uint64{}}
	addrs := oneOf(d,
		[]string{"10.0.0.1:4791", "10.0.0.2:4791", "10.0.0.3:4791", "239.0.0.1:4791"},
		[]string{"10.0.0.1:5000", "10.0.0.1:5001", "10.0.0.1:5002", "239.0.0.1:5000"},
		[]string{"[fd00::1]:4791", "[fd00::2]:4791", "10.0.0.3:4791", "[ff05::1]:4791"},
	)
	fabric := sim.New(nil)
	cfg := &verbs.Config{Network: fabric, DeferKeyErrors: d.oneIn(2)}
	if d.oneIn(5) { // the misuse checks follow packets too
		w.kit = verbstest.NewNet(t, &verbstest.Config{Network: fabric, Ignore: verbstest.Leaks})
		cfg.Network = w.kit.DeviceConfig().Network
	}
	if d.oneIn(5) {
		cfg.Logger = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug - 4}))
	}
	w.dev = must(verbs.Open(addrs[0], cfg))
	t.Cleanup(w.close)
	w.peer, w.stranger, w.group = newHost(t, fabric, addrs[1]), newHost(t, fabric, addrs[2]), netip.MustParseAddrPort(addrs[3])
	w.pds = [...]*verbs.PD{must(w.dev.AllocPD(nil)), must(w.dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true}))}
	w.cq = must(w.dev.CreateCQ(128, nil))
	w.srq = must(w.pds[0].CreateSRQ(verbs.SRQConfig{MaxWR: queueDepth, MaxSGE: mostSGEs, Limit: 2}))
	w.bystander = must(w.pds[0].CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: w.cq, RecvCQ: w.cq, MaxSendWR: 1, SignalAll: true}))
	require.NoError(t, w.bystander.Connect(verbs.Endpoint{Addr: w.peer.addr, QPN: bystanderQPN}, nil))

	w.openMemory()
	w.openManager()
	for i, typ := range []verbs.QPType{verbs.RC, verbs.RC, verbs.RC, verbs.UC, verbs.UD} {
		w.qps = append(w.qps, w.newQP(typ, verbs.QPN(0x100+i)))
	}
	w.settle()
	return w
}

func (w *world) close() {
	require.NoError(w.t, w.dev.Close())
	if w.kit != nil {
		w.kit.Misuse() // of which a script is full
	}
	if w.t.Failed() {
		for _, line := range newest(w.story, 200) {
			w.t.Log(line())
		}
	}
}

func (w *world) note(format string, args ...any) {
	w.story = append(w.story, func() string { return fmt.Sprintf(format, args...) })
}

// settle lets the device finish what it can do at once, and checks all that has
// happened since the last call.
func (w *world) settle() {
	time.Sleep(10 * time.Nanosecond)
	synctest.Wait()
	for _, q := range w.qps {
		q.before, q.attr = q.attr, must(q.Query())
	}
	w.takeCompletions()
	w.takeOutcomes()
	for {
		event, err := w.dev.NextEvent(expired)
		if err != nil {
			break
		}
		w.note("  event: %s", event.String())
	}

	w.checkStores(slices.Concat(w.peer.sent, w.stranger.sent))
	for _, h := range []*host{w.peer, w.stranger} {
		received := h.takeReceived()
		for i := range received {
			p := &received[i]
			w.note("  %v hears %v", h.addr, p)
			w.checkSent(h, p)
			w.record(h, p)
		}
		h.sent = nil
	}
	w.forgetFinished()
	w.forgetEnded()
}

func (w *world) pause() {
	d := oneOf(w.dice, 50*time.Microsecond, time.Millisecond, 6*time.Millisecond, 15*time.Millisecond, 120*time.Millisecond, time.Second)
	if w.oneIn(12) {
		d = oneOf(w.dice, 40*time.Second, 4*time.Minute)
	}
	if w.kit != nil {
		w.note("%s", w.kit.Outstanding())
	}
	w.note("  for %v", d)
	time.Sleep(d)
}

// finish ends everything in order, unless the dice close the device in mid-work.
func (w *world) finish() {
	if w.oneIn(8) {
		return
	}
	w.note("the end")
	w.closeManager()
	for _, q := range w.qps {
		if q.attr.State != verbs.StateReset {
			require.NoError(w.t, q.Modify(verbs.QPAttr{State: verbs.StateError}, verbs.AttrState))
		}
	}
	w.settle()
	w.checkAllCompleted()
	time.Sleep(4 * time.Minute) // outlasts every timer of the connection manager
	w.settle()
	counters := w.dev.Counters()
	require.Equal(w.t, counters["cm_ids_opened"], counters["cm_ids_closed"], "the connection manager holds on to IDs")
	require.Contains(w.t, counters, "cm_ids_opened")

	require.NoError(w.t, w.bystander.PostSend(verbs.SendWR{Op: verbs.OpWrite}))
	time.Sleep(time.Microsecond)
	synctest.Wait()
	require.Len(w.t, w.peer.received, 1, "the bystander's WRITE, and nothing else")
	w.send(w.peer, nil, wire.Packet{Op: wire.Ack, PKey: wire.DefaultPKey, DestQP: uint32(w.bystander.QPN()), PSN: w.peer.received[0].PSN, Syndrome: wire.PlainACK})
	var wc [1]verbs.WC
	must(w.cq.Wait(expired, wc[:]))
	require.NoError(w.t, wc[0].Err())
}
