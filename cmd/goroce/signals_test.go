//go:build linux && (amd64 || arm64)

package main

import (
	"io"
	"net"
	"os"
	"os/signal"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A signaled stands for the signals of a process. Linux has given it those that are pending, but its
// goroutines see them only once it looks.
type signaled struct {
	caught  chan os.Signal
	pending chan unix.Signal
}

func (p signaled) take() (signals []unix.Signal) {
	for len(p.pending) > 0 {
		signals = append(signals, <-p.pending)
	}
	return signals
}

func TestOnlySignalsThatTheCommandLacksAreForwarded(t *testing.T) {
	type step struct {
		signal        unix.Signal
		noticedBy     string
		pendingInBoth bool
	}
	const usr, term, front, supervisor = unix.SIGUSR1, unix.SIGTERM, "front", "supervisor"
	for name, c := range map[string]struct {
		steps []step
		want  []unix.Signal
	}{
		"to the front, in order":      {[]step{{term, front, false}, {usr, front, false}, {term, front, false}}, []unix.Signal{term, usr, term}},
		"the supervisor is late":      {[]step{{usr, front, true}}, nil},
		"the front is late":           {[]step{{usr, supervisor, true}}, nil},
		"twice to the group":          {[]step{{usr, supervisor, true}, {usr, front, true}}, nil},
		"to the group, then to front": {[]step{{usr, front, true}, {usr, front, false}}, []unix.Signal{usr}},
		"different signals":           {[]step{{usr, supervisor, true}, {term, front, false}}, []unix.Signal{term}},
		"to one, then the other":      {[]step{{usr, supervisor, false}, {usr, front, false}}, []unix.Signal{usr}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				frontsEnd, supervisorsEnd := net.Pipe()
				f, s := signaled{make(chan os.Signal), make(chan unix.Signal, 1)}, signaled{make(chan os.Signal), make(chan unix.Signal, 1)}
				go func() {
					_, err := reportSignals(f.caught, f.take, frontsEnd)
					assert.ErrorIs(t, err, io.ErrClosedPipe)
				}()
				var sent []unix.Signal
				done := make(chan struct{})
				defer close(done)
				go newRelay(supervisorsEnd, s.caught, s.take).forward(done, func(s unix.Signal, wentToGroup bool) {
					if !wentToGroup {
						sent = append(sent, s)
					}
				})
				for _, step := range c.steps {
					first, other := f, s
					if step.noticedBy == supervisor {
						first, other = s, f
					}
					if step.pendingInBoth {
						other.pending <- step.signal
					}
					first.caught <- step.signal
					synctest.Wait()
					require.Empty(t, other.pending)
				}
				require.NoError(t, frontsEnd.Close())
				synctest.Wait()
				assert.Equal(t, append(c.want, unix.SIGKILL), sent)
			})
		})
	}
}

func TestNoSignalThatHasComeIsLeftToTakeLater(t *testing.T) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGWINCH)
	defer signal.Stop(caught)
	blockOnly(t, 0)
	for range 100 {
		require.NoError(t, unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGWINCH))
		require.Equal(t, []unix.Signal{unix.SIGWINCH}, takeCaught(caught))
	}
}
