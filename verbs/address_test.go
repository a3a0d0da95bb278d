package verbs_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

func TestAClientFindsItsOwnAddress(t *testing.T) {
	server, err := verbs.LookupAddr(t.Context(), " LOCALHOST ")
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1:4791", server.String())
	for _, dest := range []netip.Addr{server.Addr(), netip.MustParseAddr("::ffff:127.0.0.1")} {
		assert.Equal(t, server.Addr(), must(verbs.SourceFor(dest)))
	}
}

func TestAFabricLooksNoNameUp(t *testing.T) {
	_, err := verbs.Open("node1:0", &verbs.Config{Network: sim.New(nil)})
	assert.ErrorIs(t, err, verbs.ErrInvalid)
	assert.ErrorContains(t, err, `"node1" is a host name`)
}

func TestANilNetworkIsRefused(t *testing.T) {
	var fabric *sim.Network
	assert.ErrorContains(t, errorOf(verbs.Open("10.0.0.1", &verbs.Config{Network: fabric})), "Network is a nil *sim.Network")
}
