package cm_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

var typedAddrs = map[string]string{
	"192.0.2.1:5000/7471":        "192.0.2.1:5000/7471",
	"[fe80::1%eth0]:4791/0":      "[fe80::1%eth0]:4791/0",
	" 192.0.2.1 / 7471\n":        "192.0.2.1:4791/7471",
	"FD00::1/80":                 "[fd00::1]:4791/80",
	"[::ffff:192.0.2.1]:0/65535": "192.0.2.1:0/65535",
	"Localhost/7471":             "127.0.0.1:4791/7471",
}

var mistypedAddrs = map[string]string{
	"":                     "port is missing",
	"192.0.2.1:7471":       `it follows a slash, as in "192.0.2.1/7471"`,
	"rdma://192.0.2.1":     "port is missing",
	"rdma://192.0.2.1/1":   `leave out "rdma://"`,
	"192.0.2.1/65536":      `port is "65536"`,
	"192.0.2.1/":           `port is ""`,
	"/7471":                "the address is empty",
	"192.0.2.1/24/7471":    `leave out "/24"`,
	"192.0.2.1:70000/7471": `the port is "70000"`,
}

func TestAddrsAsPeopleTypeThem(t *testing.T) {
	for text, want := range typedAddrs {
		var got cm.Addr
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, string(must(got.MarshalText())))
		assert.Equal(t, got, must(cm.LookupAddr(t.Context(), text)))
	}
	before := cm.Addr{Device: netip.MustParseAddrPort("10.0.0.1:1"), Port: 1}
	for text, cause := range mistypedAddrs {
		got := before
		assert.ErrorContains(t, got.UnmarshalText([]byte(text)), cause)
		assert.Equal(t, before, got)
		_, err := cm.LookupAddr(t.Context(), text)
		assert.ErrorContains(t, err, cause)
	}
	assert.ErrorContains(t, before.UnmarshalText([]byte("node1/7471")), `"node1" is a host name`)
}

func FuzzAddrText(f *testing.F) {
	for _, table := range []map[string]string{typedAddrs, mistypedAddrs} {
		for text := range table {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second cm.Addr
		if err := first.UnmarshalText([]byte(text)); err != nil {
			require.ErrorIs(t, err, verbs.ErrInvalid)
			require.Zero(t, first)
			return
		}
		require.NoError(t, second.UnmarshalText([]byte(first.String())))
		require.Equal(t, first, second)
	})
}
