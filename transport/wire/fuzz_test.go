package wire_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
)

func FuzzParse(f *testing.F) {
	seen := map[byte]bool{}
	for _, path := range captures(f) {
		for _, d := range readCapture(f, path) {
			if !seen[d.bytes[0]] {
				seen[d.bytes[0]] = true
				f.Add(d.bytes, d.id)
			}
		}
	}
	for op := range 256 {
		if p := (wire.Packet{Op: wire.Opcode(op)}); p.Op.Kind() != 0 && !seen[byte(op)] {
			f.Add(p.Append(nil), uint16(op))
		}
	}
	f.Add((&wire.Packet{Op: wire.WriteOnlyImm, Payload: make([]byte, wire.MaxPayload)}).Append(nil), uint16(0xffff))
	f.Add([]byte{}, uint16(0))
	f.Fuzz(func(t *testing.T, b []byte, id uint16) {
		checkRoundTrip(t, slices.Clip(b))
		checkICRC(t, flow4, slices.Clone(b), id)
		checkICRC(t, flow6, slices.Clone(b), 0)
	})
}

func checkRoundTrip(t *testing.T, b []byte) {
	before := wire.Packet{Op: wire.Ack, MSN: 7, Imm: 9}
	p := before
	if p.Parse(b) != nil {
		require.Equal(t, before, p, "an error leaves the packet alone")
		return
	}
	require.Len(t, b, p.Size())
	require.Contains(t, p.String(), p.Op.String())
	require.Equal(t, len(p.Payload), cap(p.Payload), "appending to the payload must not reach the datagram")
	encoded := p.Append(nil)
	require.Len(t, encoded, len(b))
	for i := range encoded {
		require.Zero(t, encoded[i]&^b[i], "byte %d: encoding may only clear bits, the reserved ones", i)
	}
	var again wire.Packet
	require.NoError(t, again.Parse(encoded))
	require.Equal(t, p, again)
}

func checkICRC(t *testing.T, flow wire.Flow, b []byte, id uint16) {
	original := slices.Clone(b)
	solved, ok := flow.Verify(b, id)
	if len(b) < 16 || len(b) > wire.MaxSize || len(b)%4 != 0 {
		flow.Seal(b, id)
		require.False(t, ok)
		require.True(t, bytes.Equal(original, b), "no packet has this length")
		return
	}
	end := len(b) - 4
	if ok {
		require.Equal(t, plainICRC(flow, b, solved), binary.LittleEndian.Uint32(b[end:]), "a wrong ICRC passed")
	}
	flow.Seal(b, id)
	require.Equal(t, original[:end], b[:end])
	require.Equal(t, plainICRC(flow, b, id), binary.LittleEndian.Uint32(b[end:]))
	solved, ok = flow.Verify(b, ^id)
	require.True(t, ok)
	require.Equal(t, id, solved)
}

// plainICRC lays out the masked headers and sums them with hash/crc32.
func plainICRC(flow wire.Flow, b []byte, id uint16) uint32 {
	be, udpLen := binary.BigEndian, uint16(8+len(b))
	all := bytes.Repeat([]byte{0xff}, 8)
	if flow.Src.Addr().Is4() {
		all = be.AppendUint16(be.AppendUint16(append(all, 0x45, 0xff), 20+udpLen), id)
		all = append(all, 0x40, 0, 0xff, 17, 0xff, 0xff)
	} else {
		all = append(be.AppendUint16(append(all, 0x6f, 0xff, 0xff, 0xff), udpLen), 17, 0xff)
	}
	all = slices.Concat(all, flow.Src.Addr().AsSlice(), flow.Dst.Addr().AsSlice())
	all = be.AppendUint16(be.AppendUint16(be.AppendUint16(all, flow.Src.Port()), flow.Dst.Port()), udpLen)
	return crc32.ChecksumIEEE(slices.Concat(all, []byte{0xff, 0xff}, b[:4], []byte{0xff}, b[5:len(b)-4]))
}
