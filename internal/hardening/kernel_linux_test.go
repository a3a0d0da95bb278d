package hardening

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

var netns = flag.Bool("netns", false, "have the kernel refuse sends, in a network namespace that the test makes")

// Package udp tests each refusal with a stand-in. This is the same with the kernel's
// own, between two addresses on the loopback of a namespace that has nothing else.
func TestKernelRefusesSends(t *testing.T) {
	switch {
	case os.Getenv(roleVariable) == "netns":
		run(t, "ip link set lo up")
		for name, cfg := range udpPaths {
			t.Run(name, func(t *testing.T) { testRefusals(t, cfg) })
		}
	case *netns:
		cmd := exec.Command(must(os.Executable()), "-test.v", "-test.run=^TestKernelRefusesSends$")
		cmd.Env = append(os.Environ(), roleVariable+"=netns")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		t.Logf("%s", out)
		require.NoError(t, err)
	default:
		t.Skip("it needs -netns")
	}
}

func run(t *testing.T, command string) {
	t.Helper()
	words := strings.Fields(command)
	out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
	require.NoError(t, err, "%s: %s", command, out)
}

func testRefusals(t *testing.T, cfg udp.Config) {
	const far, mend = "192.0.2.2", "ip route replace local 192.0.2.2 dev lo table local"
	run(t, "ip address replace 192.0.2.1/32 dev lo")
	run(t, "ip address replace "+far+"/32 dev lo")
	ends := func(t *testing.T, o rig.Options) (a, b *rig.End) {
		run(t, mend)
		return rig.NewEnd(t, rig.Net{Network: udp.New(&cfg), Addr: "192.0.2.1:0"}, o), rig.NewEnd(t, rig.Net{Network: udp.New(&cfg), Addr: far + ":0"}, o)
	}
	for errno, harm := range map[syscall.Errno]string{
		syscall.ENETUNREACH:  "ip route del local " + far + " table local",
		syscall.EHOSTUNREACH: "ip route replace unreachable " + far + " table local",
		syscall.EACCES:       "ip route replace prohibit " + far + " table local",
		syscall.EMSGSIZE:     mend + " mtu lock 300",
	} {
		t.Run(errno.Error(), func(t *testing.T) {
			a, b := ends(t, rig.Options{})
			rig.Connect(t, a.QP, b.QP)
			run(t, harm)
			a.Post(a.WR(1, verbs.OpWrite, len(a.Buf), b))
			if errno == syscall.EMSGSIZE && cfg.Portable { // which lets the kernel make fragments
				a.Done(1)
				assert.Equal(t, a.Buf, b.Buf)
				return
			}
			const brief = 200 * time.Millisecond
			hasty := a.Sibling()
			require.NoError(t, hasty.QP.Connect(b.NewQP().Endpoint(), &verbs.ConnectConfig{Timeout: brief}))
			hasty.Post(hasty.WR(2, verbs.OpWrite, len(a.Buf), b))
			err := hasty.Expect(2, verbs.StatusRetryExceeded).Err()
			assert.ErrorIs(t, err, errno)
			t.Log(err)
			_, err = cm.Connect(t.Context(), a.NewQP(), cm.Addr{Device: b.Dev.Addr(), Port: 1}, &cm.Params{Timeout: brief})
			assert.ErrorIs(t, err, errno)
			t.Log(err)

			run(t, mend)
			a.Done(1)
			assert.Equal(t, a.Buf, b.Buf)
			assert.Zero(t, a.Counter("offload_fallbacks"))
		})
	}

	// The queue holds on to the packets, and they to their room in the send buffer.
	t.Run("stalled link", func(t *testing.T) {
		a, b := ends(t, rig.Options{QP: verbs.QPConfig{Type: verbs.UD}})
		require.NoError(t, a.QP.Ready())
		a.Config.Type, b.Config.Type = verbs.RC, verbs.RC
		from, to := a.Sibling(), b.Sibling()
		rig.Connect(t, from.QP, to.QP)
		run(t, "tc qdisc add dev lo root tbf rate 1kbit burst 100k limit 100m")
		for a.Counter("send_err_buffer") == 0 {
			a.Post(verbs.SendWR{ID: 1, Op: verbs.OpSend, Flags: verbs.SendSignaled, SGL: a.SGL(0, 4096), To: b.QP.Endpoint().Dest()})
			a.Done(1)
		}
		refused := a.Counter("send_err_buffer")
		from.Post(from.WR(2, verbs.OpWrite, len(a.Buf), to))
		a.Await("send_err_buffer", refused+1)
		run(t, "tc qdisc del dev lo root")
		from.Done(2)
		assert.Equal(t, a.Buf, b.Buf)
	})
}
