package verbs_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// storedEndpoints is text that users may have kept. Every release must read it, so
// rows are added and never changed.
var storedEndpoints = map[string]verbs.Endpoint{
	"192.0.2.1:4791,qpn=0x12ab,psn=0x34cd56,mtu=4096,reads=16,qkey=0x0": {
		Addr: netip.MustParseAddrPort("192.0.2.1:4791"), QPN: 0x12ab, PSN: 0x34cd56, MTU: 4096, ReadDepth: 16,
	},
	"[fe80::1%eth0]:5000,qpn=0xfffffe,psn=0xffffff,mtu=256,reads=128,qkey=0x7fffffff": {
		Addr: netip.MustParseAddrPort("[fe80::1%eth0]:5000"), QPN: 0xfffffe, PSN: 0xffffff, MTU: 256, ReadDepth: 128, QKey: 0x7fffffff,
	},
	"192.0.2.1:0,qpn=0x2,psn=0x0,mtu=0,reads=0,qkey=0x0": {Addr: netip.MustParseAddrPort("192.0.2.1:0"), QPN: 2},
}

func TestStoredEndpointsOpen(t *testing.T) {
	for text, want := range storedEndpoints {
		var got verbs.Endpoint
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got)
		assert.Equal(t, text, string(must(want.MarshalText())))
	}
}

var typedEndpoints = []string{
	"127.0.0.1,qpn=31,psn=10",
	"127.0.0.1, PSN=010 ,qpn=0X1F\r\n",
	"\ufeff 127.0.0.1:4791 , qpn = 0x1f , psn = 10 ,\u00a0",
	"[::FFFF:127.0.0.1]:4791,qpn=31,psn=10",
	"localhost,qpn=31,psn=10",
}

var mistypedEndpoints = map[string]string{
	"":                           "the address is empty",
	"10.0.0.1,qpn=2":             "psn is missing",
	"10.0.0.1,qpn=2,psn=1,x=1":   `unknown field "x"`,
	"10.0.0.1,qpn=2,qpn=2":       "qpn is given twice",
	"10.0.0.1,qpn=0x1000000":     "up to 24 bits",
	"10.0.0.1,qpn=1f,psn=1":      "hexadecimal after 0x",
	"10.0.0.1,qpn=2,psn=1,mtu":   `mtu is ""`,
	"10.0.0.1,qpn=2,psn=-1":      `psn is "-1"`,
	"0.0.0.0:4791,qpn=2,psn=0x1": "wildcard",
	"qpn=2,psn=1":                "the address comes first",
	"10.0.0.1;qpn=2;psn=1":       "commas part the fields",
	"node1,qpn=2,psn=1":          `"node1" is a host name`,
}

func TestEndpointsAsPeopleTypeThem(t *testing.T) {
	want := verbs.Endpoint{Addr: netip.MustParseAddrPort("127.0.0.1:4791"), QPN: 31, PSN: 10}
	for _, text := range typedEndpoints {
		var got verbs.Endpoint
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got, "%q", text)
	}
	for text, cause := range mistypedEndpoints {
		got := want
		assert.ErrorContains(t, got.UnmarshalText([]byte(text)), cause)
		assert.Equal(t, want, got)
	}
}

func FuzzEndpointText(f *testing.F) {
	for text := range storedEndpoints {
		f.Add(text)
	}
	for text := range mistypedEndpoints {
		f.Add(text)
	}
	for _, text := range typedEndpoints {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second verbs.Endpoint
		if err := first.UnmarshalText([]byte(text)); err != nil {
			require.ErrorIs(t, err, verbs.ErrInvalid)
			require.Zero(t, first)
			return
		}
		written, err := first.MarshalText()
		require.NoError(t, err)
		require.NoError(t, second.UnmarshalText(written))
		require.Equal(t, first, second)
	})
}
