package capture_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/wire"
)

// released is what TestWritesTheReleasedFormat wrote for the first release. Users
// keep such files, so it is never replaced: a change of format adds another.
const released = "testdata/v1.pcapng"

var writeTo = flag.String("write", "", "a `file` in which TestWritesTheReleasedFormat keeps its capture")

func TestWritesTheReleasedFormat(t *testing.T) {
	var file bytes.Buffer
	onStage(t, func(s *stage) {
		a, b := s.peer(s.net, "10.0.0.1"), s.peer(s.net, "10.0.0.2")
		var request [mad.Size]byte
		(&mad.Message{Kind: mad.REQ, LocalID: 1, ServiceID: mad.SpaceTCP.ServiceID(7471), QPN: 0x11, PSN: 0x22}).Encode(&request)
		say(a, b, wire.Packet{Op: wire.SendOnly.On(wire.UD), DestQP: mad.QPN, SrcQP: mad.QPN, QKey: 0x80010000, Payload: request[:]})
		s.faults.Add(fault.Rule{Count: 1, Do: fault.Drop()})
		for range 2 {
			say(a, b, wire.Packet{Op: wire.WriteOnlyImm, PSN: wire.NewPSN(1), AckReq: true, Addr: 0x1000, RKey: 0x2a, Length: 5, Imm: 9, Payload: []byte("hello")})
		}
		say(b, a, wire.Packet{Op: wire.Ack, PSN: wire.NewPSN(1), Syndrome: wire.PlainACK, MSN: 1})
		time.Sleep(time.Nanosecond)
		say(s.peer(s.net, "[fd00::1]:50000"), s.peer(s.net, "fd00::2"), wire.Packet{Op: wire.FetchAdd, Addr: 8, RKey: 0x2b, Swap: 3})
		_, err := s.recorder.WriteTo(&file)
		require.NoError(t, err)
	})
	if *writeTo != "" {
		require.NoError(t, os.WriteFile(*writeTo, file.Bytes(), 0o666))
	}
	want, err := os.ReadFile(released)
	require.NoError(t, err)
	assert.Equal(t, want, file.Bytes())
}

func TestReadsTheReleasedFormat(t *testing.T) {
	file, err := os.ReadFile(released)
	require.NoError(t, err)
	r, err := pcapgo.NewNgReader(bytes.NewReader(file), pcapgo.DefaultNgReaderOptions)
	require.NoError(t, err)
	packets := gopacket.NewPacketSource(r, r.LinkType())
	var got strings.Builder
	for _, f := range readBack(t, bytes.NewBuffer(file)) {
		p, err := packets.NextPacket()
		require.NoError(t, err)
		require.Nil(t, p.ErrorLayer())
		assert.True(t, f.goodICRC)
		roce := p.Layer(capture.LayerTypeRoCE).(*capture.RoCE)
		fmt.Fprintf(&got, "%s %s %v>%v %v", f.at.UTC().Format(time.RFC3339Nano), f.on, f.Src, f.Dst, roce.Packet)
		if m, ok := p.Layer(capture.LayerTypeCM).(*capture.CM); ok {
			fmt.Fprintf(&got, " %s port=%d qpn=%#x\n", m.Message, uint16(m.ServiceID), m.QPN)
		} else {
			fmt.Fprintf(&got, " %q\n", roce.Payload)
		}
	}
	assert.Equal(t, `2000-01-01T00:00:00Z wire 10.0.0.1:4791>10.0.0.2:4791 UD SEND Only qp=0x1 psn=0x000000 qkey=0x80010000 srcqp=0x1 payload=256 REQ port=7471 qpn=0x11
2000-01-01T00:00:00.001Z dropped 10.0.0.1:4791>10.0.0.2:4791 RC WRITE Only Imm qp=0x77 psn=0x000001 addr=0x1000 rkey=0x2a length=5 imm=0x9 payload=5 ackreq "hello"
2000-01-01T00:00:00.002Z wire 10.0.0.1:4791>10.0.0.2:4791 RC WRITE Only Imm qp=0x77 psn=0x000001 addr=0x1000 rkey=0x2a length=5 imm=0x9 payload=5 ackreq "hello"
2000-01-01T00:00:00.003Z wire 10.0.0.2:4791>10.0.0.1:4791 RC Acknowledge qp=0x77 psn=0x000001 ACK msn=1 ""
2000-01-01T00:00:00.004000001Z wire [fd00::1]:50000>[fd00::2]:4791 RC Fetch Add qp=0x77 psn=0x000000 addr=0x8 rkey=0x2b swap=0x3 compare=0x0 ""
`, got.String())
}
