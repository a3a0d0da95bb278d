// Package rig adds to package verbstest what only this module's tests need: one test
// on every network, devices that nothing watches, and QPs that are set up by hand.
package rig

import (
	"crypto/rand"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/shm"
	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// AllAccess is every right that both a region and a QP can have.
const AllAccess = verbs.AccessLocalWrite | verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic |
	verbs.AccessFlushGlobal

// A Net is a network, and an address on it that any number of devices can open.
type Net struct {
	transport.Network
	Addr string
	// Kit is set if the network is watched for misuse.
	Kit *verbstest.Net
}

// Sim returns a new fabric.
func Sim() Net { return Net{Network: sim.New(nil), Addr: "10.0.0.1:0"} }

// Shm returns a shared-memory network that no other test has.
func Shm() Net { return Net{Network: shm.New(&shm.Config{Name: rand.Text()}), Addr: "10.0.0.1:0"} }

// UDP returns IPv4 loopback with the given options.
func UDP(cfg udp.Config) Net { return Net{Network: udp.New(&cfg), Addr: "127.0.0.1:0"} }

// UDP6 returns IPv6 loopback, or skips the test on a host that has none.
func UDP6(t testing.TB, cfg udp.Config) Net {
	c, err := net.ListenUDP("udp6", &net.UDPAddr{IP: net.IPv6loopback})
	if err != nil {
		t.Skipf("no IPv6 loopback: %v", err)
	}
	require.NoError(t, c.Close())
	return Net{Network: udp.New(&cfg), Addr: "[::1]:0"}
}

// Faulty wraps n.
func (n Net) Faulty(seed uint64) (Net, *fault.Network) {
	f := fault.New(n.Network, &fault.Config{Seed: seed})
	n.Network = f
	return n, f
}

// Watched returns n with the misuse checks of package verbstest.
func (n Net) Watched(t testing.TB) Net {
	n.Kit = verbstest.NewNet(t, &verbstest.Config{Network: n.Network, Addr: n.Addr, Timeout: LongestWait, Ignore: verbstest.Leaks})
	n.Network = n.Kit.DeviceConfig().Network
	return n
}

// helpers returns the verbstest.Net that waits and fails for ends and peers on n. It
// watches only what is opened through it.
func (n Net) helpers(t testing.TB) *verbstest.Net {
	t.Helper()
	return verbstest.NewNet(t, &verbstest.Config{Network: n.Network, Addr: n.Addr, Timeout: LongestWait})
}

// NewPeer returns a scripted peer on n that sends to target.
func NewPeer(t testing.TB, n Net, target verbs.Endpoint) *verbstest.Peer {
	t.Helper()
	return n.helpers(t).NewPeer(target)
}

// Misuses declares the kinds of misuse that a test commits on purpose, by words of
// their reports. On a watched network each must be reported, and no other.
func (n Net) Misuses(t testing.TB, kinds ...string) {
	if n.Kit == nil {
		return
	}
	t.Cleanup(func() {
		reports := n.Kit.Misuse()
		for _, kind := range kinds {
			before := len(reports)
			reports = slices.DeleteFunc(reports, func(err error) bool { return strings.Contains(err.Error(), kind) })
			require.Less(t, len(reports), before, "no report says %q", kind)
		}
		require.Empty(t, reports)
	})
}

// Everywhere is Unwatched, and then the fabric and UDP again with the misuse
// checks, which must raise no false alarm.
func Everywhere(t *testing.T, test func(*testing.T, Net)) {
	Unwatched(t, test)
	t.Run("sim-watched", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, Sim().Watched(t)) }) })
	t.Run("udp-watched", func(t *testing.T) { test(t, UDP(udp.Config{}).Watched(t)) })
}

// Unwatched runs test on the fabric, in virtual time, on each UDP path, and in shared memory.
func Unwatched(t *testing.T, test func(*testing.T, Net)) {
	t.Run("sim", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, Sim()) }) })
	t.Run("udp4", func(t *testing.T) { test(t, UDP(udp.Config{})) })
	t.Run("udp6", func(t *testing.T) { test(t, UDP6(t, udp.Config{})) })
	t.Run("udp-no-offloads", func(t *testing.T) { test(t, UDP(udp.Config{DisableOffloads: true})) })
	t.Run("udp-portable", func(t *testing.T) { test(t, UDP(udp.Config{Portable: true})) })
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { test(t, Shm()) })
	}
}
