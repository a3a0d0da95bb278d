//go:build linux && (amd64 || arm64)

package ucm

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/mad"
)

// record is a piece of input: a selector of the channel and the command, a length and the arguments.
func record[T any](selector byte, v T) []byte {
	b := encode(v)
	return append(order.AppendUint16([]byte{selector}, uint16(len(b))), b...)
}

// FuzzConnectionManager has a program give any commands to two event channels. Nothing may be
// left of them once they are closed, and another program must be unharmed.
func FuzzConnectionManager(f *testing.F) {
	addr := encodeSockaddr(netip.AddrPortFrom(loopback4, 7), 0)
	event, param := record(12, getEventArgs{responseAt}), connParam{QPN: 9, Valid: 1}
	for _, space := range []mad.Space{mad.SpaceTCP, mad.SpaceUDP} {
		create := record(0, createIDArgs{UserID: 1, Response: responseAt, Space: uint16(space)})
		request := slices.Concat(create, create, record(2, bindArgs{Addr: addr, ID: 1}), record(7, valueArgs{ID: 1}),
			record(3, resolveArgs{Dst: addr, ID: 2}), event, record(4, valueArgs{2, 1000}), event, record(6, connectArgs{param, 2}))
		f.Add(slices.Concat(request, record(1, idArgs{responseAt, 1, 0}), event))
		f.Add(slices.Concat(request, event, record(9, rejectArgs{ID: 3}), record(0x80|18, idArgs{responseAt, 2, 0}), record(0x80|12, getEventArgs{responseAt})))
		f.Add(slices.Concat(request, event, record(11, idArgs{responseAt, 3, 2}), record(8, acceptArgs{1, param, 3}), event,
			record(8, acceptArgs{ID: 2}), record(5, idArgs{responseAt, 3, 0}), record(15, valueArgs{3, 4}), record(10, justID{2}), event, event))
		f.Add(slices.Concat(create, record(2, bindArgs{Addr: addr, ID: 1}), record(14, optionArgs{argsAt, 1, 0, 1, 4}),
			record(16, joinArgs{responseAt, 1, encodeSockaddr(netip.MustParseAddrPort("239.1.1.1:0"), 0), 1}), record(17, idArgs{responseAt, 2, 0})))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		const migrate, fdOffset = 18, 12
		m, reports := newTestManager(t)
		programs := [...]*program{newProgramOf(t, m, reports), newProgramOf(t, m, reports)}
		other := newProgramOf(t, m, reports)
		for len(input) >= 3 {
			selector, n := input[0], min(int(order.Uint16(input[1:]))%0x200, len(input)-3)
			args := slices.Clone(input[3:][:n])
			input = input[3+n:]
			if selector&0x7f == migrate && n >= fdOffset+4 {
				order.PutUint32(args[fdOffset:], uint32(programs[args[fdOffset]%2].fd))
			}
			m.host.RunQueued()
			programs[selector>>7].try(uint32(selector&0x7f), args, 0x200)
		}
		m.host.RunQueued()
		programs[0].channel.close()
		programs[1].channel.close()
		m.host.RunQueued()
		require.Empty(t, m.ids)
		require.Empty(t, m.memberships)
		require.Empty(t, m.bound)
		require.Empty(t, m.listeners)
		require.Empty(t, m.connections)
		require.Empty(t, m.peers)

		require.Equal(t, make([]byte, memorySize), other.memory)
		port := uint16(7)
		for slices.ContainsFunc(m.held, func(r *cmID) bool { return r != nil && r.src.Port() == port }) {
			port++
		}
		other.do(cmListen, valueArgs{ID: other.bound(port)})
		other.call(port)
		require.Equal(t, eventConnectRequest, other.next().Kind)
	})
}
