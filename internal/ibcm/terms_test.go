package ibcm_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
)

func attrFor(t *ibcm.Terms, state qp.State) (attr qp.Attr) {
	t.SetAttr(&attr, state)
	return attr
}

func TestTwoOffersBecomeAttributes(t *testing.T) {
	client := &ibcm.Terms{Type: qp.RC, RecvPSN: 100, MTU: 4096, TrafficClass: 32, HopLimit: 9, PacketLife: 16}
	server := &ibcm.Terms{Type: qp.RC, RecvPSN: 200, MTU: 1024}
	req := client.Request(ibcm.Offer{QPN: 1<<24 | ownQPN, InitiatorDepth: 4, ResponderResources: 2, RetryCount: 9, RNRRetry: 9})
	req.Kind = mad.REQ
	server.RecordPeer(&req)
	assert.Equal(t, []uint8{2, 4}, []uint8{server.InitiatorDepth, server.ResponderResources})
	rep := server.Reply(ibcm.Offer{QPN: peerQPN, ResponderResources: 3, RetryCount: 1, RNRRetry: 5})
	client.RecordPeer(&rep)

	assert.Equal(t, qp.Attr{State: qp.Init, Port: 1, Access: mr.RemoteWrite}, attrFor(client, qp.Init))
	assert.Equal(t, qp.Attr{State: qp.Init, Port: 1, Access: qp.RemoteRights}, attrFor(server, qp.Init))
	assert.Equal(t, qp.Attr{State: qp.RTR, DestQPN: peerQPN, RecvPSN: 100, PathMTU: 1024, TrafficClass: 32, HopLimit: 9}, attrFor(client, qp.RTR))
	assert.Equal(t, qp.Attr{State: qp.RTR, DestQPN: ownQPN, RecvPSN: 200, PathMTU: 1024, TrafficClass: 32, HopLimit: 9, MaxDestReadAtomic: 3},
		attrFor(server, qp.RTR))
	assert.Equal(t, qp.Attr{State: qp.RTS, SendPSN: 200, RetryCount: 7, RNRRetry: 5, Timeout: 17, MaxReadAtomic: 3}, attrFor(client, qp.RTS))
	assert.Equal(t, qp.Attr{State: qp.RTS, SendPSN: 100, RetryCount: 7, RNRRetry: 7, Timeout: 17}, attrFor(server, qp.RTS))
}

func TestUCHasNoRetriesOrDepths(t *testing.T) {
	server := &ibcm.Terms{Type: qp.UC, MTU: 1024}
	server.RecordPeer(&mad.Message{Kind: mad.REQ, PSN: 100, InitiatorDepth: 1, ResponderResources: 1, RetryCount: 7})
	var attr qp.Attr
	assert.Equal(t, qp.AttrState|qp.AttrSendPSN, server.SetAttr(&attr, qp.RTS))
	assert.Equal(t, qp.Attr{State: qp.RTS, SendPSN: 100}, attr)
	assert.Zero(t, attrFor(server, qp.RTR).MaxDestReadAtomic)
	assert.Zero(t, server.Reply(ibcm.Offer{}).MTU, "the bits are reserved, to a client that has not set AnyMTU")
}

func TestREQsAckTimeoutCoversTheRoundTripAndTheDelayOfAnACK(t *testing.T) {
	for life, want := range map[uint8]uint8{0: 15, 12: 15, 13: 16, 14: 16, 15: 17, 16: 17, 30: 31, 63: 31} {
		terms := ibcm.Terms{PacketLife: life}
		assert.Equal(t, want, terms.Request(ibcm.Offer{}).AckTimeout, "life %d", life)
	}
}
