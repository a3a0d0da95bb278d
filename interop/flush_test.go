//go:build interop && linux

package interop

import (
	"encoding/binary"
	"hash/crc32"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// rxe of Linux 6.12 drops a flush with the standard ICRC: it takes the headers
// for a payload too, and so sums them twice. To check all but that, each flush
// that goroce posts is followed by a twin with rxe's ICRC, whose answer must
// complete it. There is no other direction, as rdma-core 44 cannot post a flush.
func TestFlushApartFromItsICRC(t *testing.T) {
	const size = 5000
	for name, c := range map[string]struct {
		what                   verbs.Flush
		placement, selectivity uint8
		want                   verbs.Status
	}{
		"range":                {verbs.Flush{Type: verbs.AccessFlushGlobal, Length: size}, 1, 0, verbs.StatusSuccess},
		"whole_region":         {verbs.Flush{Type: verbs.AccessFlushGlobal, WholeRegion: true}, 1, 1, verbs.StatusSuccess},
		"beyond_the_region":    {verbs.Flush{Type: verbs.AccessFlushGlobal, Length: size + 1}, 1, 0, verbs.StatusRemoteAccess},
		"a_right_the_QP_lacks": {verbs.Flush{Type: verbs.AccessFlushPersistent, Length: size}, 2, 0, verbs.StatusRemoteInvalidRequest},
	} {
		t.Run(name, func(t *testing.T) {
			p := setup{family: ipv6, mtu: verbs.MTU1024}.connect(t, size)
			data, _ := p.randomize(size)
			target := p.responder.region()
			require.Equal(t, verbs.StatusSuccess, p.try(t, aimed(verbs.OpWrite, 0, size, target)))

			attr, err := p.requester.(*goroceSide).qp.Query()
			require.NoError(t, err)
			flush := aimed(verbs.OpFlush, 0, 0, target)
			flush.Flags, flush.Flush = verbs.SendSignaled, c.what
			p.requester.postSend(flush)
			sendWithHeadersSummedTwice(t, &wire.Packet{
				Op: wire.Flush, AckReq: true, PKey: wire.DefaultPKey, DestQP: uint32(attr.DestQPN), PSN: wire.NewPSN(uint32(attr.SendPSN)),
				Addr: target.addr, RKey: uint32(target.rkey), Length: c.what.Length, Placement: c.placement, Selectivity: c.selectivity,
			})

			got := p.requester.wait()
			require.Equal(t, c.want, got.status)
			if c.want == verbs.StatusSuccess {
				require.Equal(t, verbs.OpFlush, got.op)
				require.Equal(t, verbs.StatusSuccess, p.try(t, aimed(verbs.OpRead, 0, size, target)), "the PSNs still agree")
			}
			p.requireMemory(t, data, data)
		})
	}
}

// sendWithHeadersSummedTwice uses IPv6, where the ICRC covers nothing that a
// plain socket hides.
func sendWithHeadersSummedTwice(t *testing.T, p *wire.Packet) {
	conn, err := net.ListenUDP("udp6", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ipv6.host, 0)))
	require.NoError(t, err)
	defer conn.Close()
	flow := wire.Flow{Src: conn.LocalAddr().(*net.UDPAddr).AddrPort(), Dst: netip.AddrPortFrom(ipv6.guest, wire.Port)}
	b := p.Append(nil)
	flow.Seal(b, 0)
	headers, icrc := b[:len(b)-4], b[len(b)-4:]
	binary.LittleEndian.PutUint32(icrc, crc32.Update(binary.LittleEndian.Uint32(icrc), crc32.IEEETable, headers))
	_, err = conn.WriteToUDPAddrPort(b, flow.Dst)
	require.NoError(t, err)
}
