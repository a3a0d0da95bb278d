package mad_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

func FuzzParse(f *testing.F) {
	for _, name := range []string{"cm-rping", "cm-reject", "cm-sidr"} {
		for _, b := range linuxMADs(f, name) {
			f.Add(b)
		}
	}
	var mra [mad.Size]byte
	(&mad.Message{Kind: mad.MRA, ServiceTimeout: 20}).Encode(&mra)
	f.Add(mra[:])
	f.Add(mra[:24])
	f.Fuzz(func(t *testing.T, b []byte) {
		checkMessage(t, slices.Clip(b))
		// Few mutations keep the length, so give the others a second chance.
		whole := make([]byte, mad.Size)
		copy(whole, b)
		checkMessage(t, whole)
	})
}

func checkMessage(t *testing.T, b []byte) {
	var m mad.Message
	err := m.Parse(b)
	require.Equal(t, m.Kind, mad.KindIn(&wire.Packet{Op: wire.SendOnly.On(wire.UD), DestQP: mad.QPN, Payload: b}))
	if err != nil {
		require.Zero(t, m)
		return
	}
	require.Len(t, m.Data, m.Kind.Room())
	require.Contains(t, m.String(), m.Kind.String())

	var again [mad.Size]byte
	m.Encode(&again)
	require.Equal(t, m, parse(t, again[:]))
	for i := range again {
		require.Zero(t, again[i]&^b[i], "byte %d: encoding may only clear bits, those that are not decoded", i)
	}

	var other mad.Message
	other.SetMTU(m.MTUBytes())
	require.Equal(t, m.MTU, other.MTU)
	if header, ok := m.Address(); ok {
		other.Data = header.Append(nil)
		require.Len(t, other.Data, mad.AddressSize)
		same, ok := other.Address()
		require.True(t, ok)
		require.Equal(t, header, same)
	}
}
