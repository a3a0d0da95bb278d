package capture_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/wire"
)

// FuzzLayers decodes a UDP payload into fresh layers, and into layers that have
// held another.
func FuzzLayers(f *testing.F) {
	message := func(kind mad.Kind) []byte {
		var b [mad.Size]byte
		(&mad.Message{Kind: kind, TID: 1, LocalID: 2, RemoteID: 3, QPN: 4, QKey: 5, PSN: 6, MTU: 3, Reason: 8, Data: []byte("hi")}).Encode(&b)
		return (&wire.Packet{Op: wire.SendOnly.On(wire.UD), DestQP: mad.QPN, QKey: mad.QKey, Payload: b[:]}).Append(nil)
	}
	for kind := mad.REQ; kind <= mad.SIDRRep; kind++ {
		f.Add(message(kind))
	}
	for _, op := range []wire.Opcode{wire.SendOnlyInv, wire.WriteOnlyImm, wire.AtomicAck, wire.CompareSwap, wire.Flush, wire.CNP} {
		f.Add((&wire.Packet{Op: op}).Append(nil))
		f.Add((&wire.Packet{Op: op, Payload: []byte("odd")}).Append(nil))
	}
	earlier := message(mad.REQ)
	f.Fuzz(func(t *testing.T, b []byte) {
		b = slices.Clip(b)
		decodeAndPrint(t, b, capture.LayerTypeCM)
		p := decodeAndPrint(t, b, capture.LayerTypeRoCE)
		var want wire.Packet
		if err := want.Parse(b); err != nil {
			require.NotNil(t, p.ErrorLayer())
			require.ErrorIs(t, p.ErrorLayer().Error(), err)
			return
		}
		require.Nil(t, p.ErrorLayer())
		roce := p.Layer(capture.LayerTypeRoCE).(*capture.RoCE)
		require.Equal(t, want, roce.Packet)
		require.True(t, bytes.HasPrefix(b, slices.Concat(roce.Contents, roce.Payload)))
		require.Len(t, b, (len(roce.Contents)+len(roce.Payload)+3)&^3+4, "headers, payload, padding and ICRC are all of it")

		var usedRoCE capture.RoCE
		var usedCM capture.CM
		var types []gopacket.LayerType
		parser := gopacket.NewDecodingLayerParser(capture.LayerTypeRoCE, &usedRoCE, &usedCM, &gopacket.Payload{})
		parser.IgnorePanic = true // which means: do not recover
		require.NoError(t, parser.DecodeLayers(earlier, &types))
		require.NoError(t, parser.DecodeLayers(b, &types))
		require.Equal(t, roce, &usedRoCE)
		cm, isCM := p.Layer(capture.LayerTypeCM).(*capture.CM)
		require.Equal(t, mad.KindIn(&want) != 0, isCM)
		if isCM {
			require.Equal(t, cm, &usedCM)
			require.Equal(t, roce.Payload, slices.Concat(cm.Contents, cm.Payload))
		}
	})
}

func decodeAndPrint(t *testing.T, b []byte, first gopacket.LayerType) gopacket.Packet {
	p := gopacket.NewPacket(b, first, gopacket.DecodeOptions{NoCopy: true, SkipDecodeRecovery: true})
	require.NotEqual(t, p.ErrorLayer() == nil, p.Layer(first) == nil, "a layer or an error")
	require.NotContains(t, p.String(), "PANIC=", "fmt recovers from a panic in a String method")
	return p
}
