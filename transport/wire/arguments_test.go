package wire_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
)

func TestNilPacket(t *testing.T) {
	var p *wire.Packet
	assert.Zero(t, p.Size())
	assert.Equal(t, []byte{1}, p.Append([]byte{1}))
	assert.ErrorContains(t, p.Parse(new(wire.Packet).Append(nil)), "Packet")
}

func TestSealAndVerifyRefuse(t *testing.T) {
	good := new(wire.Packet).Append(nil)
	for name, c := range map[string]struct {
		flow wire.Flow
		b    []byte
	}{
		"nothing":        {flow4, nil},
		"short":          {flow4, good[:12]},
		"odd length":     {flow6, make([]byte, 17)},
		"long":           {flow4, make([]byte, wire.MaxSize+4)},
		"no addresses":   {wire.Flow{}, good},
		"no destination": {wire.Flow{Src: flow6.Src}, good},
		"IPv4 to IPv6":   {wire.Flow{Src: flow4.Src, Dst: flow6.Dst}, good},
		"IPv6 to IPv4":   {wire.Flow{Src: flow6.Src, Dst: flow4.Dst}, good},
	} {
		b := slices.Clone(c.b)
		assert.False(t, c.flow.Seal(b, 0), name)
		assert.Equal(t, c.b, b, name)
		_, ok := c.flow.Verify(b, 0)
		assert.False(t, ok, name)
	}
}

func TestMappedAddressesCountAsIPv4(t *testing.T) {
	mapped := wire.Flow{Src: netip.AddrPortFrom(netip.AddrFrom16(flow4.Src.Addr().As16()), flow4.Src.Port()), Dst: flow4.Dst}
	for _, flows := range [][2]wire.Flow{{mapped, flow4}, {flow4, mapped}} {
		b := new(wire.Packet).Append(nil)
		require.True(t, flows[0].Seal(b, 7))
		id, ok := flows[1].Verify(b, 0)
		assert.True(t, ok)
		assert.EqualValues(t, 7, id)
	}
}

func TestEveryOpcodeEncodesToItsSize(t *testing.T) {
	for i := range 256 {
		p := wire.Packet{Op: wire.Opcode(i), Syndrome: wire.Syndrome(i), Payload: []byte{1}}
		assert.Len(t, p.Append(nil), p.Size(), p.Op)
		assert.Contains(t, fmt.Sprint(p), p.Op.String()+" qp=")
		assert.Equal(t, p.Syndrome.IsRNR(), p.Syndrome.Delay() > 0, p.Syndrome)
	}
}
