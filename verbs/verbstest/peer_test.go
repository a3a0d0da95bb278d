package verbstest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// The tests of package verbs hold whole conversations with a peer.
func TestPeerShowsWhatDiffers(t *testing.T) {
	keepCapturesHere(t)
	type peer = *verbstest.Peer
	for want, act := range map[string]func(p peer, sent wire.Packet){
		`because\nwant RC SEND Only qp=0x77 psn=0x\w+ payload=3\ngot  RC SEND Only qp=0x77 psn=0x\w+ payload=3 ackreq`: func(p peer, sent wire.Packet) {
			sent.AckReq = false
			p.Expect("because", sent)
		},
		`differs from byte 1 on\nwant 7863\ngot  6263`: func(p peer, sent wire.Packet) {
			sent.Payload = []byte("axc")
			p.Expect("because", sent)
		},
		`because\nwant silence\ngot  RC SEND Only`: func(p peer, _ wire.Packet) { p.ExpectSilence("because", time.Second) },
		`no RC SEND Only .* \(again\) in 1m0s`: func(p peer, sent wire.Packet) {
			p.Expect("once", sent)
			p.Send(wire.Packet{Op: wire.Ack, PSN: sent.PSN, Syndrome: wire.PlainACK})
			p.ExpectSilence("it is acknowledged", time.Hour)
			p.Expect("again", sent)
		},
		`longer than`: func(p peer, _ wire.Packet) { p.Send(wire.Packet{Payload: make([]byte, 5000)}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			assert.Regexp(t, want, failure(t, func(t verbstest.TB) {
				e := verbstest.NewNet(t, nil).NewEnd()
				p := e.Net.NewPeer(e.QP.Endpoint())
				_ = e.QP.Connect(p.Endpoint(), nil)
				copy(e.Buf, "abc")
				e.Post(e.WR(1, verbs.OpSend, 3, e))
				act(p, wire.Packet{Op: wire.SendOnly, PSN: wire.NewPSN(uint32(p.Target.PSN)), Payload: []byte("abc"), AckReq: true})
			}))
		})
	}
}
