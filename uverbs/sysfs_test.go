//go:build linux && (amd64 || arm64)

package uverbs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/verbs"
)

func portFile(t *testing.T, h *Host, name string) string {
	b, err := os.ReadFile(filepath.Join(h.dir, "class/infiniband/rxe0/ports/1", name))
	require.NoError(t, err)
	return strings.TrimSuffix(string(b), "\n")
}

func awaitPortFile(t *testing.T, h *Host, name, text string) {
	for portFile(t, h, name) != text {
		time.Sleep(time.Millisecond)
	}
}

func TestSysfsCountersFollowTraffic(t *testing.T) {
	h, _ := newTestHost(t)
	p := newProgram(t, h)
	assert.Equal(t, "0", portFile(t, h, "hw_counters/sent_pkts"))
	p.requireWorking() // a WRITE of 8 bytes, and its acknowledgement
	awaitPortFile(t, h, "hw_counters/sent_pkts", "2")
	awaitPortFile(t, h, "counters/port_xmit_data", "2")

	p.requireWorking()
	p.locked(func() { h.release(p.ctx) })
	assert.Equal(t, "4", portFile(t, h, "hw_counters/rcvd_pkts"), "they must be exact once a program has ended")
}

func TestSysfsStateFollowsThePort(t *testing.T) {
	h, _ := newTestHost(t)
	d := h.devices[0]
	for _, c := range []struct {
		event                verbs.EventType
		state, physicalState string
	}{{verbs.EventPortError, "1: DOWN", "3: Disabled"}, {verbs.EventPortActive, "4: ACTIVE", "5: LinkUp"}} {
		d.link.SetDown(c.event == verbs.EventPortError)
		require.NoError(t, d.Raise(verbs.Event{Type: c.event}))
		awaitPortFile(t, h, "state", c.state)
		assert.Equal(t, c.physicalState, portFile(t, h, "phys_state"))
		assert.Equal(t, "1", portFile(t, h, "hw_counters/link_downed"))
	}
}

func TestEveryCounterFileHasASource(t *testing.T) {
	h, _ := newTestHost(t)
	values := h.devices[0].files.values()
	for path, source := range counterSources() {
		if path != "hw_counters/ack_deferred" {
			assert.Contains(t, values, source.name, path)
		}
	}
}

func TestRateOf(t *testing.T) {
	assert.Equal(t, "2.5 Gb/sec (1X SDR)", rateOf(portAttr{Width: 1, Speed: 1}))
	assert.Equal(t, "100 Gb/sec (4X EDR)", rateOf(portAttr{Width: 2, Speed: 32}))
}

func TestEmptyGIDHasNoType(t *testing.T) {
	h, _ := newTestHost(t)
	_, err := os.ReadFile(filepath.Join(h.dir, "class/infiniband/rxe0/ports/1/gid_attrs/types/3"))
	assert.ErrorIs(t, err, unix.EINVAL)
}

func TestSysfsLeadsToAllButRealDevices(t *testing.T) {
	sys, dir := t.TempDir(), t.TempDir()
	others := []string{"bus/pci", "class/net/eth0", "class/misc/fuse", "dev/char"}
	devices := []string{"class/infiniband/mlx5_0", "class/infiniband_mad/umad0", "class/misc/rdma_cm"}
	for _, path := range append(devices, others...) {
		require.NoError(t, os.MkdirAll(filepath.Join(sys, path), 0o755))
	}
	tree := newSysfsTree(dir)
	tree.linkRest(sys)
	require.NoError(t, tree.err)
	for _, path := range others {
		_, err := os.Stat(filepath.Join(dir, path))
		assert.NoError(t, err)
	}
	for _, path := range devices {
		_, err := os.Stat(filepath.Join(dir, path))
		assert.ErrorIs(t, err, os.ErrNotExist)
	}
}
