//go:build unix

package hardening

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Clients with the default timeout carry on as if nothing had happened. Those with
// a shorter one fail, and the peer learns of that when it wakes.
func TestPeerIsStoppedAndResumed(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for 5 s")
	}
	withRemotes(t, func(t *testing.T, r *remote) {
		patient, hasty := r.clients(0), r.clients(shortTimeout)
		require.NoError(t, r.cmd.Process.Signal(syscall.SIGSTOP))
		var status syscall.WaitStatus
		for !status.Stopped() {
			require.NoError(t, ignore(second(syscall.Wait4(r.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)), syscall.EINTR))
		}
		resume := time.After(5 * time.Second)
		late := r.latecomers(0)
		checkSilence(t, append(hasty, r.latecomers(shortTimeout)...))
		<-resume
		require.NoError(t, r.cmd.Process.Signal(syscall.SIGCONT))

		checkProgress(t, patient)
		for _, c := range late {
			assert.NoError(t, c.result(t), c.name)
		}
		want := len(patient) - 1 + len(late) // a QP connected by hand is no connection
		eventually(t, "the peer to end the other connections", func() bool { return ask[int](r, nil) == want })
		checkProgress(t, patient)
		require.NoError(t, r.local.Dev.Close())
		require.NoError(t, r.input.Close())
		assert.NoError(t, r.cmd.Wait())
	})
}
