package wire_test

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
)

// A datagram is one RoCE packet that Linux sent.
type datagram struct {
	flow  wire.Flow
	id    uint16
	bytes []byte
}

func readCapture(t testing.TB, path string) (all []datagram) {
	t.Helper()
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	require.NoError(t, err)
	for {
		frame, _, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
		udp, ok := packet.TransportLayer().(*layers.UDP)
		if !ok || udp.DstPort != wire.Port {
			continue
		}
		at := func(ip gopacket.Endpoint, port layers.UDPPort) netip.AddrPort {
			return netip.AddrPortFrom(netip.MustParseAddr(ip.String()), uint16(port))
		}
		src, dst := packet.NetworkLayer().NetworkFlow().Endpoints()
		d := datagram{flow: wire.Flow{Src: at(src, udp.SrcPort), Dst: at(dst, udp.DstPort)}, bytes: udp.Payload}
		if ip, ok := packet.NetworkLayer().(*layers.IPv4); ok {
			d.id = ip.Id
		}
		all = append(all, d)
	}
}

func captures(t testing.TB) []string {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.pcap")
	require.NoError(t, err)
	require.Len(t, paths, 18)
	return paths
}

func TestCapturesVerifyDecodeAndEncodeBack(t *testing.T) {
	total := 0
	for _, path := range captures(t) {
		all := readCapture(t, path)
		require.NotEmpty(t, all, path)
		total += len(all)
		for i, d := range all {
			id, ok := d.flow.Verify(d.bytes, 0)
			require.True(t, ok, "%s packet %d: ICRC", path, i)
			assert.Equal(t, d.id, id, "%s packet %d: the identification solved for", path, i)

			var p wire.Packet
			require.NoError(t, p.Parse(d.bytes), "%s packet %d", path, i)
			again := p.Append(nil)
			d.flow.Seal(again, id)
			assert.Equal(t, d.bytes, again, "%s packet %d: %v", path, i, &p)
			assert.Len(t, d.bytes, p.Size())
		}
	}
	t.Logf("%d packets", total)
}

func decodeCapture(t *testing.T, name string) []wire.Packet {
	t.Helper()
	all := readCapture(t, filepath.Join("testdata", name))
	packets := make([]wire.Packet, len(all))
	for i, d := range all {
		require.NoError(t, packets[i].Parse(d.bytes))
	}
	return packets
}

// A codec that mixed up two fields would still encode back to the same bytes,
// so compare fields with what the programs behind the captures asked for.
func TestCapturedFieldsMeanWhatWasPosted(t *testing.T) {
	const operand uint64 = 0x0102030405060708
	atomics := decodeCapture(t, "rc-atomic.pcap")
	assert.Equal(t, wire.FetchAdd, atomics[0].Op)
	assert.Equal(t, wire.NewPSN(0x100000), atomics[0].PSN)
	assert.Equal(t, operand, atomics[0].Swap)
	assert.Equal(t, operand, atomics[3].Original-atomics[1].Original)
	assert.Equal(t, wire.CompareSwap, atomics[4].Op)
	assert.Equal(t, atomics[4].Compare, atomics[5].Original, "the compare that matches")
	assert.Equal(t, atomics[4].Swap, atomics[7].Original)

	write := decodeCapture(t, "rc-write-imm.pcap")[0]
	assert.Equal(t, wire.WriteOnlyImm, write.Op)
	assert.Equal(t, uint32(0xdeadbeef), write.Imm)
	assert.EqualValues(t, 64, write.Length)
	assert.Equal(t, []byte{0, 1, 2}, write.Payload[:3])
	assert.True(t, write.AckReq)

	solicited := decodeCapture(t, "rc-send.pcap")[6]
	assert.True(t, solicited.Solicited)
	assert.Len(t, solicited.Payload, 30)

	inv := decodeCapture(t, "rc-send-inv.pcap")
	assert.Equal(t, inv[0].RKey, inv[2].Invalidate)
	assert.Equal(t, wire.NAKAccess, inv[5].Syndrome)

	assert.Equal(t, wire.RNR(26), decodeCapture(t, "rc-rnr-nak.pcap")[1].Syndrome)

	mad := decodeCapture(t, "cm-reject.pcap")[0]
	assert.Equal(t, "UD SEND Only", mad.Op.String())
	assert.Equal(t, uint32(0x80010000), mad.QKey)
	assert.EqualValues(t, 1, mad.SrcQP)
	assert.Len(t, mad.Payload, 256)
}
