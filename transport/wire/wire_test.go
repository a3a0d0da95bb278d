package wire_test

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
)

var (
	flow4 = wire.Flow{Src: netip.MustParseAddrPort("192.0.2.1:49152"), Dst: netip.MustParseAddrPort("192.0.2.2:4791")}
	flow6 = wire.Flow{Src: netip.MustParseAddrPort("[2001:db8::1]:49152"), Dst: netip.MustParseAddrPort("[2001:db8::2]:4791")}
)

func TestICRCVectors(t *testing.T) {
	p := wire.Packet{Op: wire.SendOnly, PKey: wire.DefaultPKey, DestQP: 0x11, AckReq: true, PSN: wire.NewPSN(1), Payload: []byte("ping")}
	for flow, icrc := range map[wire.Flow]string{flow4: "0b752629", flow6: "ff7a11c4"} {
		b := p.Append(nil)
		flow.Seal(b, 0)
		assert.Equal(t, "0400ffff000000118000000170696e67"+icrc, hex.EncodeToString(b))
	}
}

func TestVerifySolvesForTheIDAtEveryLength(t *testing.T) {
	for n := 0; n <= wire.MaxPayload; n += 4 {
		b := (&wire.Packet{Op: wire.WriteOnlyImm, Payload: make([]byte, n)}).Append(nil)
		want := uint16(n*31 + 7)
		flow4.Seal(b, want)
		for _, guess := range []uint16{0, want, 0xbeef} {
			id, ok := flow4.Verify(b, guess)
			require.True(t, ok, "payload %d", n)
			require.Equal(t, want, id, "payload %d", n)
		}
	}
}

func TestVerifyCatchesEveryFlippedBit(t *testing.T) {
	const congestionByte = 4
	for _, flow := range []wire.Flow{flow4, flow6} {
		b := (&wire.Packet{Op: wire.WriteOnlyImm, Payload: make([]byte, wire.MaxPayload)}).Append(nil)
		require.Len(t, b, wire.MaxSize)
		flow.Seal(b, 9)
		for i := range 8 * len(b) {
			b[i/8] ^= 1 << (i % 8)
			_, ok := flow.Verify(b, 0)
			require.Equal(t, i/8 == congestionByte, ok, "%v bit %d", flow, i)
			b[i/8] ^= 1 << (i % 8)
		}
		_, ok := wire.Flow{Src: flow.Dst, Dst: flow.Src}.Verify(b, 9)
		assert.False(t, ok, "the addresses are covered")
	}
}

func TestParseRefuses(t *testing.T) {
	ack := (&wire.Packet{Op: wire.Ack}).Append(nil)
	with := func(i int, v byte) []byte {
		b := slices.Clone(ack)
		b[i] = v
		return b
	}
	emptySend := (&wire.Packet{Op: wire.SendOnly}).Append(nil)
	emptySend[1] = 0x30
	for name, c := range map[string]struct {
		b    []byte
		want error
	}{
		"nothing":              {nil, wire.ErrLength},
		"no AETH":              {ack[:16], wire.ErrLength},
		"odd length":           {append(slices.Clone(ack), 0), wire.ErrLength},
		"ACK with payload":     {append(slices.Clone(ack), 0, 0, 0, 0), wire.ErrLength},
		"pad beyond payload":   {emptySend, wire.ErrLength},
		"payload over any MTU": {(&wire.Packet{Op: wire.SendOnly, Payload: make([]byte, 4097)}).Append(nil), wire.ErrLength},
		"version 1":            {with(1, 1), wire.ErrVersion},
		"reserved opcode":      {with(0, 0x15), wire.ErrOpcode},
		"READ on UC":           {with(0, 0x2c), wire.ErrOpcode},
	} {
		assert.ErrorIs(t, new(wire.Packet).Parse(c.b), c.want, name)
	}
}

func TestPSNWraps(t *testing.T) {
	top := wire.NewPSN(0xffffff)
	assert.Equal(t, wire.NewPSN(1), top.Add(2))
	assert.Equal(t, top, wire.NewPSN(1).Add(-2))
	assert.Equal(t, 2, wire.NewPSN(1).Since(top))
	assert.Equal(t, -2, top.Since(wire.NewPSN(1)))
	assert.Equal(t, 1<<23-1, top.Add(1<<23-1).Since(top))
	assert.Equal(t, -1<<23, top.Add(1<<23).Since(top))
}

func TestRNRDelays(t *testing.T) {
	micros := []int64{
		655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560,
		3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	}
	for code, want := range micros {
		assert.Equal(t, want, wire.RNR(uint8(code)).Delay().Microseconds(), "code %d", code)
	}
}

func TestPacketString(t *testing.T) {
	p := wire.Packet{Op: wire.WriteOnlyImm, DestQP: 0x11, PSN: wire.NewPSN(7), Addr: 0x1000, RKey: 0x2a, Length: 2, Imm: 5, AckReq: true, Payload: []byte{1, 2}}
	assert.Equal(t, "RC WRITE Only Imm qp=0x11 psn=0x000007 addr=0x1000 rkey=0x2a length=2 imm=0x5 payload=2 ackreq", p.String())
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, size := range map[string]int{"64": 64, "4096": 4096} {
		b.Run(name, func(b *testing.B) {
			out := wire.Packet{Op: wire.WriteOnly, Payload: make([]byte, size)}
			buf := make([]byte, 0, wire.MaxSize)
			var in wire.Packet
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				buf = out.Append(buf[:0])
				flow4.Seal(buf, 0)
				if _, ok := flow4.Verify(buf, 0); !ok || in.Parse(buf) != nil {
					b.Fatal("packet refused")
				}
			}
		})
	}
}
