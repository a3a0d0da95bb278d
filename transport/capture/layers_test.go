package capture_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/wire"
)

const (
	rxeCaptures = "../wire/testdata"
	otherPort   = 14791
)

func init() { capture.Register(otherPort) }

// fromRxe returns the RoCE packets in a capture of Linux.
func fromRxe(t *testing.T, name string) (packets []gopacket.Packet) {
	t.Helper()
	file, err := os.ReadFile(filepath.Join(rxeCaptures, name))
	require.NoError(t, err)
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	require.NoError(t, err)
	for p := range gopacket.NewPacketSource(r, r.LinkType()).Packets() {
		if udp, ok := p.TransportLayer().(*layers.UDP); ok && udp.DstPort == wire.Port {
			require.Nil(t, p.ErrorLayer(), "%v", p)
			packets = append(packets, p)
		}
	}
	require.NotEmpty(t, packets)
	return packets
}

func TestLayersDecodeEveryPacketOfRxe(t *testing.T) {
	paths, err := filepath.Glob(rxeCaptures + "/*.pcap")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	var (
		reusedRoCE capture.RoCE
		reusedCM   capture.CM
		decoded    []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet,
		&layers.Ethernet{}, &layers.IPv4{}, &layers.IPv6{}, &layers.UDP{}, &reusedRoCE, &reusedCM, &gopacket.Payload{})
	for _, path := range paths {
		for _, p := range fromRxe(t, filepath.Base(path)) {
			roce, datagram := p.Layer(capture.LayerTypeRoCE).(*capture.RoCE), p.TransportLayer().LayerPayload()
			again := append(bytes.Clone(roce.Contents), roce.Payload...)
			again = binary.LittleEndian.AppendUint32(append(again, make([]byte, -len(again)&3)...), roce.ICRC)
			require.Equal(t, datagram, again, "headers, payload, padding and ICRC are all of it")
			assert.Contains(t, p.String(), "RoCEv2")

			require.NoError(t, parser.DecodeLayers(p.Data(), &decoded))
			var want []gopacket.LayerType
			for _, l := range p.Layers() {
				want = append(want, l.LayerType())
			}
			require.Equal(t, want, decoded)
			require.Equal(t, roce, &reusedRoCE)
			message := p.Layer(capture.LayerTypeCM)
			require.Equal(t, roce.Packet.DestQP == 1, message != nil)
			if message != nil {
				require.Equal(t, message, &reusedCM)
			}
		}
	}
}

func TestRoCELayerHasWhatWasPosted(t *testing.T) {
	p := fromRxe(t, "rc-write-imm.pcap")[0]
	header := p.Layer(capture.LayerTypeRoCE).(*capture.RoCE).Packet
	assert.Equal(t, wire.WriteOnlyImm, header.Op)
	assert.Equal(t, wire.NewPSN(0x100000), header.PSN)
	assert.Equal(t, uint32(0xdeadbeef), header.Imm)
	require.Len(t, p.ApplicationLayer().Payload(), 64)
	assert.Equal(t, []byte{0, 1, 2, 3}, p.ApplicationLayer().Payload()[:4])
}

// The values are those that tshark shows.
func TestCMLayerHasWhatLinuxSent(t *testing.T) {
	const client, server, tid = 0x2231a929, 0x41dff7a7, 0x229a93122
	for name, want := range map[string][]capture.CM{
		"cm-rping.pcap": {
			{Message: "REQ", TransactionID: tid, LocalID: client, ServiceID: 0x1061c06, QPN: 0x1e, PSN: 0x7b2842, MTU: 4096, InitiatorDepth: 1, ResponderResources: 1},
			{Message: "REP", TransactionID: tid, LocalID: server, RemoteID: client, QPN: 0x1e, PSN: 0x79f5a7, InitiatorDepth: 1, ResponderResources: 1},
			{Message: "RTU", TransactionID: tid, LocalID: client, RemoteID: server},
			{Message: "DREQ", TransactionID: tid, LocalID: client, RemoteID: server, QPN: 0x1e},
			{Message: "DREP", TransactionID: tid, LocalID: server, RemoteID: client},
		},
		"cm-reject.pcap": {
			{Message: "REQ", TransactionID: 0x229a93123, LocalID: 0x2331a929, ServiceID: 0x1061c06, QPN: 0x1f, PSN: 0x5d423b, MTU: 4096, InitiatorDepth: 1, ResponderResources: 1},
			{Message: "REJ", TransactionID: 0x229a93123, RemoteID: 0x2331a929, Reason: 8},
		},
		"cm-sidr.pcap": {
			{Message: "SIDR_REQ", TransactionID: 0x229a93120, LocalID: 0x2031a929, ServiceID: 0x1111c06},
			{Message: "SIDR_REP", TransactionID: 0x229a93120, RemoteID: 0x2031a929, ServiceID: 0x1111c06, QPN: 0x1f, QKey: 0x01234567},
		},
	} {
		room := map[string]int{"REQ": 92, "REP": 196, "RTU": 224, "DREQ": 220, "DREP": 224, "REJ": 148, "SIDR_REQ": 216, "SIDR_REP": 136}
		var got []capture.CM
		for _, p := range fromRxe(t, name) {
			if m, ok := p.Layer(capture.LayerTypeCM).(*capture.CM); ok {
				assert.Len(t, m.Payload, room[m.Message], m.Message)
				assert.Len(t, m.Contents, 256-room[m.Message], m.Message)
				m.BaseLayer = layers.BaseLayer{}
				got = append(got, *m)
			}
		}
		assert.Equal(t, want, got, name)
	}
}

func TestRegisterTakesOtherPorts(t *testing.T) {
	assert.Equal(t, capture.LayerTypeRoCE, layers.UDPPort(otherPort).LayerType())
	assert.Equal(t, gopacket.LayerTypePayload, layers.UDPPort(otherPort+1).LayerType())
}

func TestTruncatedInput(t *testing.T) {
	request := fromRxe(t, "cm-reject.pcap")[0].Layer(capture.LayerTypeRoCE).LayerPayload()
	for first, whole := range map[gopacket.LayerType][]byte{
		capture.LayerTypeRoCE: fromRxe(t, "rc-atomic.pcap")[0].TransportLayer().LayerPayload(),
		capture.LayerTypeCM:   request,
	} {
		for n := range len(whole) {
			p := gopacket.NewPacket(whole[:n], first, gopacket.DecodeOptions{SkipDecodeRecovery: true})
			require.NotNil(t, p.ErrorLayer(), "%d bytes of %v", n, first)
			require.Nil(t, p.Layer(first))
			require.True(t, p.Metadata().Truncated, "%d bytes of %v", n, first)
		}
		p := gopacket.NewPacket(append(bytes.Clone(whole), 0, 0, 0, 0), first, gopacket.Default)
		assert.NotNil(t, p.ErrorLayer(), "too long for %v", first)
		assert.False(t, p.Metadata().Truncated)
	}
	assert.ErrorIs(t, new(capture.RoCE).DecodeFromBytes(nil, nil), wire.ErrLength)
	assert.Error(t, new(capture.CM).DecodeFromBytes(nil, nil))
}
