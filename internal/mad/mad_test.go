package mad_test

import (
	"bytes"
	"net/netip"
	"os"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/transport/wire"
)

// linuxMADs returns the MADs in a capture of rxe.
func linuxMADs(t testing.TB, name string) (all [][]byte) {
	file, err := os.ReadFile("../../transport/wire/testdata/" + name + ".pcap")
	require.NoError(t, err)
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	require.NoError(t, err)
	for frame := range gopacket.NewPacketSource(r, layers.LayerTypeEthernet).Packets() {
		var p wire.Packet
		if udp, ok := frame.TransportLayer().(*layers.UDP); ok && p.Parse(udp.Payload) == nil && p.DestQP == mad.QPN {
			all = append(all, p.Payload)
		}
	}
	return all
}

func parse(t testing.TB, b []byte) (m mad.Message) {
	require.NoError(t, m.Parse(b))
	return m
}

var conversations = map[string][]mad.Kind{
	"cm-rping":  {mad.REQ, mad.REP, mad.RTU, mad.DREQ, mad.DREP},
	"cm-reject": {mad.REQ, mad.REJ},
	"cm-sidr":   {mad.SIDRReq, mad.SIDRRep},
}

func TestLinuxMessagesEncodeBack(t *testing.T) {
	for name, want := range conversations {
		var got []mad.Kind
		for _, b := range linuxMADs(t, name) {
			m := parse(t, b)
			var again [mad.Size]byte
			m.Encode(&again)
			assert.Equal(t, b, again[:], "%v", &m)
			got = append(got, m.Kind)
		}
		assert.Equal(t, want, got)
	}
}

func TestFieldsOfLinuxMessages(t *testing.T) {
	client, server := netip.MustParseAddr("10.77.0.3"), netip.MustParseAddr("10.77.0.2")
	rping := linuxMADs(t, "cm-rping")
	req, rep, dreq := parse(t, rping[0]), parse(t, rping[1]), parse(t, rping[3])
	assert.Equal(t, mad.Message{
		Kind: mad.REQ, TID: rep.TID, LocalID: rep.RemoteID, ServiceID: mad.SpaceTCP.ServiceID(7174),
		ResponderResources: 1, InitiatorDepth: 1, RetryCount: 7, RNRRetry: 7,
		RemoteCMTimeout: 20, LocalCMTimeout: 20, AckTimeout: 17, MaxCMRetries: 15, MTU: 5,
		PKey: 0xffff, LocalLID: 0xffff, RemoteLID: 0xffff, LocalGID: client, RemoteGID: server, HopLimit: 64,
		GUID: req.GUID, QPN: req.QPN, PSN: req.PSN, FlowLabel: req.FlowLabel, Data: req.Data, // these vary
	}, req)
	header, ok := req.Address()
	require.True(t, ok)
	assert.Equal(t, []netip.Addr{client, server}, []netip.Addr{header.Src.Addr(), header.Dst})
	assert.Equal(t, req.Data[:mad.AddressSize], header.Append(nil))
	assert.Equal(t, []uint8{15, 7, 1, 1, 0}, []uint8{rep.AckTimeout, rep.RNRRetry, rep.InitiatorDepth, rep.ResponderResources, rep.MTU})
	assert.Equal(t, rep.QPN, dreq.QPN)

	assert.EqualValues(t, 8, parse(t, linuxMADs(t, "cm-reject")[1]).Reason)
	sidr := linuxMADs(t, "cm-sidr")
	ask, answer := parse(t, sidr[0]), parse(t, sidr[1])
	assert.Equal(t, mad.SpaceUDP.ServiceID(7174), ask.ServiceID)
	assert.Equal(t, []uint32{ask.LocalID, 0x01234567}, []uint32{answer.RemoteID, answer.QKey})
}
