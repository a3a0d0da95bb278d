package udp_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

// A device that wakes after its timeout has passed must first find the ACK that
// waits in its socket, behind more than one read's worth of other datagrams.
func TestAPauseIsNotTakenForLoss(t *testing.T) {
	for name, cfg := range paths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pauseWithAnACKWaiting(t, cfg)
		})
	}
}

// The pause begins before the request is sent, so no timer can run until the ACK is waiting.
func pauseWithAnACKWaiting(t *testing.T, cfg udp.Config) {
	const timeout = 14
	open := func() (*udp.Spy, *rig.End) {
		spy := &udp.Spy{Network: *udp.New(&cfg)}
		return spy, rig.NewEnd(t, rig.Net{Network: spy, Addr: "127.0.0.1:0"}, rig.Options{})
	}
	linkA, a := open()
	linkB, b := open()
	for _, ends := range [][2]*rig.End{{a, b}, {b, a}} {
		attr := ends[0].Attr(ends[1].QP.Endpoint())
		attr.Timeout, attr.RetryCount = timeout, 0
		ends[0].Walk(attr, verbs.StateRTS)
	}
	junk, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(a.Dev.Addr()))
	require.NoError(t, err)
	defer junk.Close()

	linkA.Pause(func() {
		for size := 1; size <= 150; size++ { // rising sizes cannot be merged
			_, _ = junk.Write(make([]byte, size)) // a loss only makes the test easier
		}
		a.Post(a.WR(1, verbs.OpWrite, 8, b))
		linkA.Flush()
		b.Await("sent_pkts", 1)
		linkB.Pause(func() {}) // until that send is over
		time.Sleep(qp.AckTimeout(timeout))
	})
	a.Done(1)
}
