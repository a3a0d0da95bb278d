package link

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
)

var (
	ownAddr = netip.MustParseAddrPort("10.0.0.1:4791")
	toSelf  = pathTo("10.0.0.1:4791")
	toB     = pathTo("10.0.0.2:4791")
	toC     = pathTo("10.0.0.3:4791")
)

func pathTo(addr string) *Path {
	return &Path{Flow: wire.Flow{Src: ownAddr, Dst: netip.MustParseAddrPort(addr)}}
}

// packet returns one that is known by its PSN.
func packet(path *Path, n uint32) Packet {
	return Packet{Packet: wire.Packet{Op: wire.SendOnly, PKey: wire.DefaultPKey, PSN: wire.NewPSN(n)}, Path: path}
}

// A fixture is a link whose engine and port write down what happens to them. The gate guards it.
type fixture struct {
	*Link
	t      *testing.T
	events []string

	// The engine sends a batch of the outbox at each Fill.
	outbox    [][]Packet
	timerAt   Instant
	onReceive func(*Packet)

	// The port refuses the packets for an address with its error, and is not drained before drainAt.
	refusals map[netip.AddrPort]error
	drainAt  Instant
}

func newFixture(t *testing.T, attach func(*fixture) *Link) *fixture {
	f := &fixture{t: t, timerAt: Never, refusals: map[netip.AddrPort]error{}}
	f.Link = attach(f)
	f.Start(fakeEngine{f})
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f
}

// inBubble runs a test in virtual time, on a driver whose turns send at most eight batches.
func inBubble(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newFixture(t, func(f *fixture) *Link {
			return NewDriver(new(WallClock), 8).NewLink(fakePort{f: f}, Info{Addr: ownAddr, Spin: 32})
		}))
	})
}

func (f *fixture) record(format string, args ...any) {
	f.events = append(f.events, fmt.Sprintf(format, args...))
}

// change calls do with the gate, and then has the engine run.
func (f *fixture) change(do func()) {
	f.Lock()
	defer f.Run()
	do()
}

// post has the engine send one batch.
func (f *fixture) post(batch ...Packet) {
	f.change(func() { f.outbox = append(f.outbox, batch) })
}

// expect tests what has happened since the last call.
func (f *fixture) expect(why string, events ...string) {
	f.t.Helper()
	f.Lock()
	defer f.Unlock()
	assert.Equal(f.t, events, f.events, why)
	f.events = nil
}

type fakeEngine struct{ f *fixture }

func (e fakeEngine) Receive(_ Instant, packets []Packet) bool {
	for i := range packets {
		e.f.record("receive %d", packets[i].PSN.Uint32())
		if e.f.onReceive != nil {
			e.f.onReceive(&packets[i])
		}
	}
	return len(e.f.outbox) > 0
}

func (e fakeEngine) Fill(_ Instant, out *Batch) bool {
	if f := e.f; len(f.outbox) > 0 {
		out.Packets, f.outbox = append(out.Packets, f.outbox[0]...), f.outbox[1:]
	}
	return len(e.f.outbox) > 0
}

func (e fakeEngine) Sent()             {}
func (e fakeEngine) Deadline() Instant { return e.f.timerAt }

func (e fakeEngine) Expire(now Instant) {
	if now >= e.f.timerAt {
		e.f.timerAt = Never
		e.f.record("expire at %v", now.Sub(0))
	}
}

// Notify leaves out the notice of each retry that fails.
func (e fakeEngine) Notify(_ Instant, n Notice) {
	if n.Kind != SendFailed || !NoRoom(n.Err) {
		e.f.record("%s %v", [...]string{SendFailed: "failed", Blocked: "blocked", Unblocked: "unblocked"}[n.Kind], n.Flow.Dst.Addr())
	}
}

type fakePort struct {
	Port // the methods that no test calls
	f    *fixture
}

func (p fakePort) Send(_ Instant, packets []Packet, _ bool) (int, error) {
	for i := range packets {
		if err := p.f.refusals[packets[i].Path.Dst]; err != nil {
			return i, err
		}
		p.f.record("send %d%s", packets[i].PSN.Uint32(), packets[i].Payload)
	}
	return len(packets), nil
}

func (p fakePort) Drain(now Instant) Instant { return max(now, p.f.drainAt) }
func (p fakePort) Close() error              { return nil }
