package rsocket_test

import (
	"cmp"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

const kib = 1 << 10

// A site is a listener, and a dialer on another device. All close with the test.
type site struct {
	t      testing.TB
	server *verbs.Device
	l      *rsocket.Listener
	dialer rsocket.Dialer
}

func openDevice(t testing.TB, n rig.Net, limits verbs.Limits) *verbs.Device {
	dev, err := verbs.Open(n.Addr, &verbs.Config{Network: n.Network, Limits: limits})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func newSite(t testing.TB, n rig.Net, cfg *rsocket.Config) *site {
	return newLimitedSite(t, n, cfg, verbs.Limits{})
}

func newLimitedSite(t testing.TB, n rig.Net, cfg *rsocket.Config, limits verbs.Limits) *site {
	s := &site{t: t, server: openDevice(t, n, limits)}
	var err error
	s.l, err = rsocket.Listen(s.server, 0, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.l.Close() }) // the test may have closed it
	s.dialer = rsocket.Dialer{Device: openDevice(t, n, limits), Config: *cmp.Or(cfg, &rsocket.Config{})}
	s.dialer.Config.PeerUDPPort = s.server.Addr().Port()
	return s
}

func (s *site) dial() (*rsocket.Conn, error) {
	return rsocket.Dial(s.t.Context(), s.dialer.Device, s.l.Addr().String(), &s.dialer.Config)
}

func (s *site) accept() *rsocket.Conn {
	c, err := s.l.Accept()
	require.NoError(s.t, err)
	return c.(*rsocket.Conn)
}

func (s *site) pair() (client, server *rsocket.Conn) {
	client, err := s.dial()
	require.NoError(s.t, err)
	return client, s.accept()
}

// simulate runs test in virtual time, on a fabric that has no faults yet.
func simulate(t *testing.T, test func(*testing.T, rig.Net, *fault.Network)) {
	synctest.Test(t, func(t *testing.T) {
		n, faults := rig.Sim().Faulty(1)
		test(t, n, faults)
	})
}

// inRealTime runs test on both networks, for tests that a bubble cannot hold.
func inRealTime(t *testing.T, test func(*testing.T, rig.Net)) {
	t.Run("sim", func(t *testing.T) { test(t, rig.Sim()) })
	t.Run("udp", func(t *testing.T) { test(t, rig.UDP(udp.Config{})) })
}

// withAndWithoutLoss is inRealTime, and again with 2% of the packets lost.
func withAndWithoutLoss(t *testing.T, test func(*testing.T, rig.Net)) {
	inRealTime(t, func(t *testing.T, n rig.Net) {
		t.Run("clean", func(t *testing.T) { test(t, n) })
		t.Run("lossy", func(t *testing.T) {
			t.Parallel() // most of it is waiting
			lossy, faults := n.Faulty(2)
			loss := faults.Add(fault.Rule{Probability: 0.02, Do: fault.Drop()})
			t.Cleanup(func() { assert.Positive(t, loss.Hits()) })
			test(t, lossy)
		})
	})
}

func random(n int, seed uint64) []byte {
	b := make([]byte, n)
	rig.Fill(b, seed)
	return b
}

func write(t testing.TB, c net.Conn, b []byte) {
	t.Helper()
	n, err := c.Write(b)
	require.NoError(t, err)
	require.Equal(t, len(b), n)
}

func expect(t testing.TB, c net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(c, got)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func readError(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

func writeError(c net.Conn, n int) error {
	_, err := c.Write(make([]byte, n))
	return err
}

// begin starts f, and returns a function that waits for its error.
func begin(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}

// requireOpError checks the form of an error as well as its meaning.
func requireOpError(t testing.TB, err error, op string, want error, texts ...string) {
	t.Helper()
	require.ErrorIs(t, err, want)
	var opErr *net.OpError
	require.ErrorAs(t, err, &opErr)
	require.Equal(t, op, opErr.Op)
	for _, text := range texts {
		require.ErrorContains(t, err, text)
	}
}

func requireTimeout(t testing.TB, err error, op string, want error) {
	t.Helper()
	requireOpError(t, err, op, want)
	require.True(t, os.IsTimeout(err), "%v", err)
}
