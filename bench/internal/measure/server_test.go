package measure

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startEndless starts a measurement of an hour in a child, and returns once that has had a round.
func startEndless(t *testing.T, s Spec) (e *env, ended chan error) {
	e, ended = newEnv(t.Context(), s), make(chan error, 1)
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	warm := make(chan struct{})
	tell := sync.OnceFunc(func() { close(warm) })
	e.duration, e.progress = time.Hour, func(time.Duration) { tell() }
	require.NoError(t, new(Runner).reachServer(e))
	go func() {
		defer tell()
		_, err := e.Run()
		ended <- err
	}()
	<-warm
	time.Sleep(20 * time.Millisecond) // most likely into the round, though any moment must do
	return e, ended
}

// A peer's standard input also closes when its parent is killed, so this shows
// both that a busy peer never outlives its parent and that the client notices.
func TestPeerExitEndsAnEndlessRun(t *testing.T) {
	specs := []Spec{Verbs("atomic_lat", UDP, 8), {Test: "socket_lat", Net: UDP, Size: 64}, {Test: "socket_bw", Net: UDP, Size: MiB}}
	for _, name := range []string{"send_lat", "write_lat", "read_lat", "send_bw", "write_bw", "read_bw"} {
		specs = append(specs, Verbs(name, UDP, 64))
	}
	for _, name := range []string{"udp_lat", "tcp_lat", "tcp_rr", "udp_bw", "tcp_bw"} {
		specs = append(specs, Reference(name, 4*KiB))
	}
	for _, s := range specs {
		t.Run(s.Test, func(t *testing.T) {
			e, ended := startEndless(t, s)
			assert.NoError(t, e.hangUp())
			assert.Error(t, <-ended)
			<-e.ctx.Done()
			assert.ErrorIs(t, context.Cause(e.ctx), errHungUp)
		})
	}
}

func TestPeerReportsItsFailure(t *testing.T) {
	e := newEnv(t.Context(), Verbs("write_bw", UDP, 64))
	defer e.Close()
	require.NoError(t, new(Runner).reachServer(e))
	e.Call(Address{}, new(Address))
	require.NoError(t, e.err)
	<-e.ctx.Done()
	assert.ErrorIs(t, context.Cause(e.ctx), errHungUp)
	assert.ErrorContains(t, e.hangUp(), "peer process: exit status 1: the peer has 0 QPs, want 1")
}
