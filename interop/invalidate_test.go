//go:build interop && linux

package interop

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// A grant opens a range of the responder's region under a fresh key.
type grant func(responder side, offset, length int) remote

func TestSendWithInvalidate(t *testing.T) {
	fastRegister := func(s side, offset, length int) remote { return s.(*goroceSide).fastRegister(offset, length) }
	for _, f := range families {
		for _, refused := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
			name, with := f.name+"/then_"+refused.String(), setup{family: f, mtu: verbs.MTU1024}
			bothWays(t, name+"/window", with, func(t *testing.T, with setup) {
				testSendWithInvalidate(t, with, side.bindWindow, refused)
			})
			with.linuxRequests = true
			t.Run(name+"/fast_registration/linux_requests", func(t *testing.T) {
				testSendWithInvalidate(t, with, fastRegister, refused)
			})
		}
	}
}

func testSendWithInvalidate(t *testing.T, with setup, open grant, refused verbs.Op) {
	// The regions are slots. Each round uses three, and the refused request the last.
	const slot, size = 5000, 10 * 5000
	p := with.connect(t, size)
	ours, theirs := p.randomize(size)

	// The key rides in a SEND Only, with and without payload, and in a SEND Last.
	// Opening the range again succeeds only if the invalidation has freed it.
	var target remote
	for round, length := range []int{0, 33, 2500} {
		exposed, fetched, message := 3*round*slot, (3*round+1)*slot, (3*round+2)*slot
		target = open(p.responder, exposed, slot)

		require.Equal(t, verbs.StatusSuccess, p.try(t, aimed(verbs.OpRead, fetched, slot, target)))
		copy(ours[fetched:][:slot], theirs[exposed:])
		require.Equal(t, verbs.StatusSuccess, p.try(t, aimed(verbs.OpWrite, exposed, slot, target)))
		copy(theirs[exposed:][:slot], ours[exposed:])

		p.responder.postRecv(5, message, slot)
		send := request{verbs.SendWR{Op: verbs.OpSendInv, InvalidateKey: target.rkey}, message, length}
		require.Equal(t, verbs.StatusSuccess, p.try(t, send))
		copy(theirs[message:][:length], ours[message:])
		require.Equal(t, completion{id: 5, op: verbs.OpRecv, byteLen: uint32(length), invalidated: target.rkey}, p.responder.wait())
	}

	require.Equal(t, verbs.StatusRemoteAccess, p.try(t, aimed(refused, size-slot, slot, target)))
	p.requireMemory(t, ours, theirs)
}
