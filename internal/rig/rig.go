// Package rig sets up devices and connections for this module's tests.
package rig

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// AllAccess is every right that both a region and a QP can have.
const AllAccess = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic |
	verbs.AccessFlushGlobal

// A Net is a network, and an address on it that any number of devices can open.
type Net struct {
	transport.Network
	Addr string
	// Kit is set if the network is watched for misuse.
	Kit *verbstest.Net
}

// Sim returns a new fabric.
func Sim() Net { return Net{Network: sim.New(nil), Addr: "10.0.0.1:0"} }

// UDP returns IPv4 loopback with the given options.
func UDP(cfg udp.Config) Net { return Net{Network: udp.New(&cfg), Addr: "127.0.0.1:0"} }

// UDP6 returns IPv6 loopback, or skips the test on a host that has none.
func UDP6(t testing.TB, cfg udp.Config) Net {
	c, err := net.ListenUDP("udp6", &net.UDPAddr{IP: net.IPv6loopback})
	if err != nil {
		t.Skipf("no IPv6 loopback: %v", err)
	}
	require.NoError(t, c.Close())
	return Net{Network: udp.New(&cfg), Addr: "[::1]:0"}
}

// Faulty wraps n.
func (n Net) Faulty(seed uint64) (Net, *fault.Network) {
	f := fault.New(n.Network, &fault.Config{Seed: seed})
	n.Network = f
	return n, f
}

// Watched returns n with the misuse checks of package verbstest.
func (n Net) Watched(t testing.TB) Net {
	n.Kit = verbstest.NewNet(t, &verbstest.Config{Network: n.Network, Addr: n.Addr, Ignore: verbstest.Leaks})
	n.Network = n.Kit.DeviceConfig().Network
	return n
}

// Misuses declares the kinds of misuse that a test commits on purpose, by words of
// their reports. On a watched network each must be reported, and no other.
func (n Net) Misuses(t testing.TB, kinds ...string) {
	if n.Kit == nil {
		return
	}
	t.Cleanup(func() {
		reports := n.Kit.Misuse()
		for _, kind := range kinds {
			before := len(reports)
			reports = slices.DeleteFunc(reports, func(err error) bool { return strings.Contains(err.Error(), kind) })
			require.Less(t, len(reports), before, "no report says %q", kind)
		}
		require.Empty(t, reports)
	})
}

// Everywhere is Unwatched, and then the fabric and UDP again with the misuse
// checks, which must raise no false alarm.
func Everywhere(t *testing.T, test func(*testing.T, Net)) {
	Unwatched(t, test)
	t.Run("sim-watched", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, Sim().Watched(t)) }) })
	t.Run("udp-watched", func(t *testing.T) { test(t, UDP(udp.Config{}).Watched(t)) })
}

// Unwatched runs test on the fabric, in virtual time, and on each UDP path.
func Unwatched(t *testing.T, test func(*testing.T, Net)) {
	t.Run("sim", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, Sim()) }) })
	t.Run("udp4", func(t *testing.T) { test(t, UDP(udp.Config{})) })
	t.Run("udp6", func(t *testing.T) { test(t, UDP6(t, udp.Config{})) })
	t.Run("udp-no-offloads", func(t *testing.T) { test(t, UDP(udp.Config{DisableOffloads: true})) })
	t.Run("udp-portable", func(t *testing.T) { test(t, UDP(udp.Config{Portable: true})) })
}

// Options shape an [End]. The zero value suits most tests.
type Options struct {
	DeferKeyErrors bool
	Limits         verbs.Limits
	PD             verbs.PDConfig
	Size           int // of the buffer; 64 KiB if zero
	CQDepth        int // 256 if zero
	// QP's CQs are filled in. Unless it says otherwise it is RC, and its queues
	// hold 32 requests of 4 SGEs.
	QP verbs.QPConfig
}

// An End is a device with one of everything.
type End struct {
	T   testing.TB
	Dev *verbs.Device
	PD  *verbs.PD
	CQ  *verbs.CQ
	QP  *verbs.QP
	MR  *verbs.MR // all of Buf, with every right
	Buf []byte    // random at first

	// Config is what NewQP creates, but for the CQs.
	Config verbs.QPConfig
}

// NewEnd opens a device that closes with the test. Its QP is in RESET.
func NewEnd(t testing.TB, n Net, o Options) *End {
	t.Helper()
	orDefault := func(v *int, d int) {
		if *v == 0 {
			*v = d
		}
	}
	orDefault(&o.Size, 64<<10)
	orDefault(&o.CQDepth, 256)
	orDefault(&o.QP.MaxSendWR, 32)
	orDefault(&o.QP.MaxRecvWR, 32)
	orDefault(&o.QP.MaxSendSGE, 4)
	orDefault(&o.QP.MaxRecvSGE, 4)

	e := &End{T: t, Buf: make([]byte, o.Size), Config: o.QP}
	var err error
	e.Dev, err = verbs.Open(n.Addr, &verbs.Config{Network: n.Network, DeferKeyErrors: o.DeferKeyErrors, Limits: o.Limits})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Dev.Close()) })
	port := e.Dev.Addr().Port()
	Fill(e.Buf, uint64(port))
	e.PD, err = e.Dev.AllocPD(&o.PD)
	require.NoError(t, err)
	e.CQ, err = e.Dev.CreateCQ(o.CQDepth, nil)
	require.NoError(t, err)
	e.MR, e.QP = e.Register(e.Buf, AllAccess), e.NewQP()
	return e
}

// Fill makes b the random bytes of a seed.
func Fill(b []byte, seed uint64) {
	var block [1024]byte
	for state := seed; len(b) > 0; b = b[copy(b, block[:]):] {
		state = scramble(&block, state)
	}
}

// scramble fills block by SplitMix64, and returns the next state. The race detector
// is many times quicker to check a copy of the block than each store to it.
//
//go:norace
func scramble(block *[1024]byte, state uint64) uint64 {
	for i := 0; i < len(block); i += 8 {
		state += 0x9e3779b97f4a7c15
		x := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		x ^= x >> 31
		b := block[i : i+8]
		b[0], b[1], b[2], b[3] = byte(x), byte(x>>8), byte(x>>16), byte(x>>24)
		b[4], b[5], b[6], b[7] = byte(x>>32), byte(x>>40), byte(x>>48), byte(x>>56)
	}
	return state
}

// NewPair returns two ends that are connected with the defaults of Connect.
func NewPair(t testing.TB, n Net, o Options) (a, b *End) {
	t.Helper()
	a, b = NewEnd(t, n, o), NewEnd(t, n, o)
	Connect(t, a.QP, b.QP)
	return a, b
}

// Connect connects two QPs with the defaults.
func Connect(t testing.TB, a, b *verbs.QP) {
	t.Helper()
	require.NoError(t, a.Connect(b.Endpoint(), nil))
	require.NoError(t, b.Connect(a.Endpoint(), nil))
}

// The masks that take an RC QP to each state.
const (
	ToInit = verbs.AttrState | verbs.AttrPKeyIndex | verbs.AttrPort | verbs.AttrAccess
	ToRTR  = verbs.AttrState | verbs.AttrDest | verbs.AttrDestQPN | verbs.AttrPathMTU | verbs.AttrRecvPSN |
		verbs.AttrMaxDestReadAtomic | verbs.AttrMinRNRTimer
	ToRTS = verbs.AttrState | verbs.AttrSendPSN | verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry |
		verbs.AttrMaxReadAtomic
)

// Attr returns attributes that connect e's QP to peer, with a timeout of a
// second, for a test to adjust and give to Walk.
func (e *End) Attr(peer verbs.Endpoint) verbs.QPAttr {
	return verbs.QPAttr{
		Access: AllAccess, Port: 1, Dest: peer.Addr, DestQPN: peer.QPN, PathMTU: peer.MTU,
		RecvPSN: peer.PSN, SendPSN: e.QP.Endpoint().PSN,
		Timeout: 18, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 1, MaxReadAtomic: 4, MaxDestReadAtomic: 4,
	}
}

// Walk moves e's QP on with Modify, step by step, until it is in state to.
func (e *End) Walk(attr verbs.QPAttr, to verbs.State) {
	e.T.Helper()
	masks := map[verbs.State]verbs.AttrMask{verbs.StateInit: ToInit, verbs.StateRTR: ToRTR, verbs.StateRTS: ToRTS}
	for attr.State = e.QP.State() + 1; attr.State <= to; attr.State++ {
		require.NoError(e.T, e.QP.Modify(attr, masks[attr.State]))
	}
}

// Move changes the state of e's QP and nothing else.
func (e *End) Move(to verbs.State) {
	e.T.Helper()
	require.NoError(e.T, e.QP.Modify(verbs.QPAttr{State: to}, verbs.AttrState))
}

// NewPD allocates another PD on e's device.
func (e *End) NewPD() *verbs.PD {
	e.T.Helper()
	pd, err := e.Dev.AllocPD(nil)
	require.NoError(e.T, err)
	return pd
}

// Sibling returns an end with its own CQ and QP, on e's device and memory.
func (e *End) Sibling() *End {
	e.T.Helper()
	s := *e
	var err error
	s.CQ, err = e.Dev.CreateCQ(256, nil)
	require.NoError(e.T, err)
	s.QP = s.NewQP()
	return &s
}

// NewQP creates another QP like e's.
func (e *End) NewQP() *verbs.QP {
	e.T.Helper()
	cfg := e.Config
	cfg.Type, cfg.SendCQ, cfg.RecvCQ = cmp.Or(cfg.Type, verbs.RC), e.CQ, e.CQ
	q, err := e.PD.CreateQP(cfg)
	require.NoError(e.T, err)
	return q
}

// Register registers buf in e's PD.
func (e *End) Register(buf []byte, access verbs.Access) *verbs.MR {
	e.T.Helper()
	m, err := e.PD.RegMR(buf, access)
	require.NoError(e.T, err)
	return m
}

// SGL names n bytes of e's buffer from offset on.
func (e *End) SGL(offset, n int) []verbs.SGE { return []verbs.SGE{e.MR.SGE(offset, n)} }

// WR returns a signaled request between the first n bytes of two ends' buffers.
func (e *End) WR(id uint64, op verbs.Op, n int, peer *End) verbs.SendWR {
	return verbs.SendWR{ID: id, Op: op, Flags: verbs.SendSignaled, SGL: e.SGL(0, n), RemoteAddr: peer.MR.Addr(), RKey: peer.MR.RKey()}
}

// Post posts requests that must be accepted.
func (e *End) Post(wrs ...verbs.SendWR) {
	e.T.Helper()
	require.NoError(e.T, e.QP.PostSend(wrs...))
}

// Recv posts a receive that must be accepted.
func (e *End) Recv(id uint64, sgl ...verbs.SGE) {
	e.T.Helper()
	require.NoError(e.T, e.QP.PostRecv(verbs.RecvWR{ID: id, SGL: sgl}))
}

// Patience ends a test that would otherwise hang.
const Patience = 2 * time.Minute

// Next waits for a completion.
func (e *End) Next() verbs.WC {
	e.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var wcs [1]verbs.WC
	if _, err := e.CQ.Wait(ctx, wcs[:]); err != nil {
		require.NoError(e.T, err, "counters: %v", e.Dev.Counters())
	}
	return wcs[0]
}

// Expect waits for the completion of request id, with the given status.
func (e *End) Expect(id uint64, status verbs.Status) verbs.WC {
	e.T.Helper()
	wc := e.Next()
	require.Equal(e.T, status, wc.Status, "request %d: %v", wc.ID, wc.Err())
	require.Equal(e.T, id, wc.ID)
	return wc
}

// Done waits for request id to succeed.
func (e *End) Done(id uint64) verbs.WC {
	e.T.Helper()
	return e.Expect(id, verbs.StatusSuccess)
}

// Quiet asserts that e has no completion, once its current batch has ended.
func (e *End) Quiet() {
	e.T.Helper()
	e.MR.Do(func() {})
	var wcs [1]verbs.WC
	n, err := e.CQ.Poll(wcs[:])
	require.NoError(e.T, err)
	require.Zero(e.T, n, "unexpected completion %+v", wcs[0])
}

// Event waits for an event, which must be of the given type.
func (e *End) Event(want verbs.EventType) verbs.Event {
	e.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	event, err := e.Dev.NextEvent(ctx)
	require.NoError(e.T, err)
	require.Equal(e.T, want, event.Type, "%v", event)
	return event
}

// Expired returns a context that is done, for a wait that must not block.
func Expired() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// NoEvent asserts that e has no event, once its current batch has ended.
func (e *End) NoEvent() {
	e.T.Helper()
	e.MR.Do(func() {})
	event, err := e.Dev.NextEvent(Expired())
	require.ErrorIs(e.T, err, context.Canceled, "unexpected event %v", event)
}

// Counter returns one of the device's counters.
func (e *End) Counter(name string) uint64 {
	e.T.Helper()
	n, ok := e.Dev.Counters()[name]
	require.True(e.T, ok, "no counter %q", name)
	return n
}

// Await waits until a counter has reached least.
func (e *End) Await(name string, least uint64) {
	e.T.Helper()
	for start := time.Now(); e.Counter(name) < least; time.Sleep(200 * time.Microsecond) {
		require.Less(e.T, time.Since(start), Patience, "%s stays below %d: %v", name, least, e.Dev.Counters())
	}
}
