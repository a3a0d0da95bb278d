package main

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResolve(t *testing.T) {
	for addr, want := range map[string]string{
		"": "0.0.0.0:4791", ":5": "0.0.0.0:5", "127.0.0.1": "127.0.0.1:4791", "127.0.0.1:0": "127.0.0.1:0",
		"::0": "[::]:4791", "::1": "[::1]:4791", "[::1]": "[::1]:4791", "[::1]:5": "[::1]:5",
	} {
		got, _, err := resolve(addr)
		require.NoError(t, err, addr)
		assert.Equal(t, want, got.String(), addr)
	}
}

func TestTheClientTakesPort4791OnlyIfTheServerMayBeLinux(t *testing.T) {
	for _, c := range []struct{ source, server, want string }{
		{"", "127.0.0.1:4791", "127.0.0.1:0"},
		{"127.0.0.2", "127.0.0.1:4791", "127.0.0.2:0"},
		{"192.0.2.1", "192.0.2.1:4791", "192.0.2.1:0"},
		{"192.0.2.1", "192.0.2.2:5000", "192.0.2.1:0"},
		{"192.0.2.1", "192.0.2.2:4791", "192.0.2.1:4791"},
		{"127.0.0.1:6000", "127.0.0.1:4791", "127.0.0.1:6000"},
	} {
		got, _, err := clientAddr(c.source, netip.MustParseAddrPort(c.server))
		require.NoError(t, err)
		assert.Equal(t, c.want, got.String(), c)
	}
}

func TestAWildcardStandsForTheHostsAddressesOfItsVersion(t *testing.T) {
	all, err := expand(netip.MustParseAddrPort("0.0.0.0:5"))
	require.NoError(t, err)
	assert.Contains(t, all, netip.MustParseAddrPort("127.0.0.1:5"))
	for _, addr := range all {
		assert.True(t, addr.Addr().Is4(), addr)
	}
}
