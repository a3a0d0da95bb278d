//go:build interop && linux

package interop

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

const (
	queueDepth = 512
	readDepth  = 16
	qKey       = 0x1234abcd
)

// A side is a connected QP with one CQ and one region, in goroce or in Linux.
// Offsets count from the start of the region. Its methods fail the test on error.
type side interface {
	region() remote
	store(offset int, data []byte)
	load(offset, length int) []byte
	postRecv(id uint64, offset, length int)
	postSend(chain ...request)
	// bindWindow opens a range to READs and WRITEs under the next key of the
	// side's type 2 window. The window must be free and the CQ empty.
	bindWindow(offset, length int) remote
	// wait returns the next completion.
	wait() completion
	// idle reports whether the CQ is empty.
	idle() bool
}

// A remote is what a peer needs to reach a region.
type remote struct {
	addr uint64
	rkey verbs.Key
}

// A request is a SendWR with a range of the region in place of its SGL.
type request struct {
	verbs.SendWR
	offset, length int
}

// A completion is the part of a work completion that both stacks define.
type completion struct {
	id          uint64
	status      verbs.Status
	op          verbs.Op // this and the rest are zero after a failure
	byteLen     uint32   // of receives only
	hasImm      bool
	imm         uint32
	invalidated verbs.Key
	from        verbs.QPN // of a datagram
}

// A setup says how to connect goroce and Linux, and which makes the requests.
type setup struct {
	family        family
	mtu           verbs.MTU
	network       transport.Network // nil for the default
	lossy         bool              // Linux resends early, since it mends many losses by timeout alone
	datagrams     bool              // UD in place of RC
	linuxRequests bool
}

func (s setup) qpType() verbs.QPType {
	if s.datagrams {
		return verbs.UD
	}
	return verbs.RC
}

// bothWays runs test once with each stack as the requester.
func bothWays(t *testing.T, name string, s setup, test func(*testing.T, setup)) {
	t.Run(name+"/goroce_requests", func(t *testing.T) { test(t, s) })
	s.linuxRequests = true
	t.Run(name+"/linux_requests", func(t *testing.T) { test(t, s) })
}

// A pair is a connection between goroce and Linux.
type pair struct {
	requester, responder side
	device               *verbs.Device // goroce's
}

// connect makes a pair with regions of the given size. The test must be the only
// user of the lab, since Linux talks to one UDP port alone.
func (s setup) connect(t *testing.T, size int) pair {
	t.Helper()
	ours, theirs := openGoroce(t, s, size), openLinux(t, s, size)
	theirs.connect(ours.qp.Endpoint())
	ours.connect(theirs.self)
	if s.linuxRequests {
		return pair{theirs, ours, ours.dev}
	}
	return pair{ours, theirs, ours.dev}
}

// try posts one signalled request, and returns the status that it completes with.
func (p pair) try(t *testing.T, r request) verbs.Status {
	t.Helper()
	r.ID, r.Flags = 77, verbs.SendSignaled
	p.requester.postSend(r)
	got := p.requester.wait()
	require.Equal(t, r.ID, got.id)
	if got.status == verbs.StatusSuccess {
		require.Equal(t, plain(r.Op), plain(got.op))
	}
	return got.status
}

// aimed returns a request between a range of the requester's region and target.
func aimed(op verbs.Op, offset, length int, target remote) request {
	return request{verbs.SendWR{Op: op, RemoteAddr: target.addr, RKey: target.rkey}, offset, length}
}

// randomize fills size bytes of both regions, and returns what they then hold.
func (p pair) randomize(size int) (requester, responder []byte) {
	both := make([]byte, 2*size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(both) // never fails
	p.requester.store(0, both[:size])
	p.responder.store(0, both[size:])
	return both[:size], both[size:]
}
