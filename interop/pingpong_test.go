//go:build interop && linux

package interop

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A game is the flags that both pingpongs take. Zeros leave each its defaults.
type game struct{ rounds, size, mtu int }

func TestPingpongAgainstTheStockTool(t *testing.T) {
	port := 18600
	for _, f := range families {
		for _, g := range []game{{}, {rounds: 50, size: 65537, mtu: 4096}} {
			for _, role := range []string{"client", "server"} {
				name, flags := "defaults", []string{}
				rounds, size := 1000, 4096
				if g != (game{}) {
					name, rounds, size = fmt.Sprintf("%d_bytes", g.size), g.rounds, g.size
					flags = strings.Fields(fmt.Sprintf("-n %d -s %d -m %d", g.rounds, g.size, g.mtu))
				}
				port++ // so that a server left by a failure is in nobody's way
				t.Run(f.name+"/"+name+"/goroce_"+role, func(t *testing.T) {
					ours, stock := playPingpong(t, f, role == "client", port, flags)
					assert.Contains(t, ours, fmt.Sprintf("%d rounds of %d bytes", rounds, size))
					assert.Contains(t, stock, fmt.Sprintf("%d bytes in", 2*rounds*size))
					assert.Contains(t, stock, fmt.Sprintf("%d iters in", rounds))
					assert.NotContains(t, stock, "invalid data")
				})
			}
		}
	}
}

// playPingpong requires both programs to succeed, and returns their output.
func playPingpong(t *testing.T, f family, weCall bool, port int, flags []string) (ours, stock string) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	flags = slices.Concat(flags, []string{"-p", strconv.Itoa(port)})
	ourArgs := slices.Concat([]string{"-addr", f.host.String()}, flags)
	// With -e it sleeps on completions, where it would spin; -c checks the data.
	stockArgs := slices.Concat([]string{"ibv_rc_pingpong", "-e", "-c", "-g", fmt.Sprint(f.gidIndex)}, flags)

	if weCall {
		waitStock := start(t, inGuest(ctx, stockArgs...), "")
		listening := fmt.Sprintf("until ss -Hltn 'sport = :%d' | grep -q .; do sleep 0.1; done", port)
		start(t, inGuest(ctx, "sh", "-c", listening), "")()
		// The stock server listens on IPv4 alone, whichever GID it uses.
		ours = start(t, unprivilegedPingpong(ctx, append(ourArgs, ipv4.guest.String())), "")()
		return ours, waitStock()
	}
	waitOurs := start(t, unprivilegedPingpong(ctx, ourArgs), "waiting for a client")
	stock = start(t, inGuest(ctx, append(stockArgs, f.host.String())...), "")()
	return waitOurs(), stock
}

func unprivilegedPingpong(ctx context.Context, args []string) *exec.Cmd {
	const nobody = 65534
	cmd := exec.CommandContext(ctx, filepath.Join(os.Getenv(binVariable), "pingpong"), args...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// start returns once cmd has written ready, which may be empty. Its result waits
// for cmd, requires success, and returns the output. cmd must end with t's context.
func start(t *testing.T, cmd *exec.Cmd, ready string) (wait func() string) {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // after a failure, so that its ports are free

	var out strings.Builder
	r := bufio.NewReader(pipe)
	for !strings.Contains(out.String(), ready) {
		line, err := r.ReadString('\n')
		out.WriteString(line)
		require.NoError(t, err, "%v ended early:\n%s", cmd, &out)
	}
	return func() string {
		t.Helper()
		_, err := io.Copy(&out, r)
		require.NoError(t, err)
		require.NoError(t, cmd.Wait(), "%v:\n%s", cmd, &out)
		return out.String()
	}
}
