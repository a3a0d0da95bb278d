package udp_test

import (
	"context"
	"math/rand/v2"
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

// A refusing is two ends, and what lets a test refuse the sends of the first.
type refusing struct {
	*udp.Spy
	a, b *rig.End
}

func onEachPath(t *testing.T, o rig.Options, test func(*testing.T, refusing)) {
	for name, cfg := range paths {
		t.Run(name, func(t *testing.T) {
			spy := &udp.Spy{Network: *udp.New(&cfg)}
			test(t, refusing{spy, rig.NewEnd(t, rig.Net{Network: spy, Addr: "127.0.0.1:0"}, o), rig.NewEnd(t, rig.UDP(cfg), o)})
		})
	}
}

// withEachError runs test for each error that has a counter of its own.
func withEachError(t *testing.T, o rig.Options, test func(t *testing.T, r refusing, errno syscall.Errno, counter string)) {
	for errno, counter := range map[syscall.Errno]string{
		syscall.EAGAIN: "send_err_buffer", syscall.ENOBUFS: "send_err_buffer",
		syscall.ENETUNREACH: "send_err_route", syscall.EHOSTUNREACH: "send_err_route",
		syscall.EMSGSIZE: "send_err_size", syscall.EPERM: "send_err_denied",
	} {
		t.Run(errno.Error(), func(t *testing.T) {
			onEachPath(t, o, func(t *testing.T, r refusing) { test(t, r, errno, counter) })
		})
	}
}

func always(errno syscall.Errno) udp.Veto { return func(int, bool) syscall.Errno { return errno } }

var impatient = &verbs.ConnectConfig{Timeout: time.Millisecond}

func TestPassingRefusalsAreRetried(t *testing.T) {
	withEachError(t, rig.Options{}, func(t *testing.T, r refusing, errno syscall.Errno, counter string) {
		rig.Connect(t, r.a.QP, r.b.QP)
		random, calls := rand.New(rand.NewPCG(uint64(errno), 0)), 0
		r.Veto(func(int, bool) syscall.Errno {
			if calls++; calls <= 4 || random.IntN(10) == 0 {
				return errno
			}
			return 0
		})
		r.a.Post(r.a.WR(1, verbs.OpWrite, len(r.a.Buf), r.b))
		r.a.Done(1)
		assert.Equal(t, r.a.Buf, r.b.Buf)
		assert.NotZero(t, r.a.Counter(counter))
	})
}

func TestLastingRefusalIsTheCauseOfTheTimeout(t *testing.T) {
	withEachError(t, rig.Options{}, func(t *testing.T, r refusing, errno syscall.Errno, counter string) {
		require.NoError(t, r.a.QP.Connect(r.b.QP.Endpoint(), impatient))
		r.Veto(always(errno))
		r.a.Post(r.a.WR(1, verbs.OpWrite, 20000, r.b))
		err := r.a.Expect(1, verbs.StatusRetryExceeded).Err()
		assert.ErrorIs(t, err, errno)
		assert.ErrorContains(t, err, "a packet of 4128 bytes")
		assert.Equal(t, r.a.Counter("send_err"), r.a.Counter(counter))
		assert.Zero(t, r.a.Counter("offload_fallbacks"), "segmentation was not to blame")
	})
}

func TestRefusedDatagramIsCountedByItsCause(t *testing.T) {
	withEachError(t, rig.Options{QP: verbs.QPConfig{Type: verbs.UD}}, func(t *testing.T, r refusing, errno syscall.Errno, counter string) {
		require.NoError(t, r.a.QP.Ready())
		r.Veto(always(errno))
		r.a.Post(verbs.SendWR{ID: 1, Op: verbs.OpSend, Flags: verbs.SendSignaled, To: r.b.QP.Endpoint().Dest()})
		r.a.Done(1)
		assert.EqualValues(t, 1, r.a.Counter(counter))
	})
}

func TestRefusalIsTheCauseOfAFailedConnect(t *testing.T) {
	onEachPath(t, rig.Options{}, func(t *testing.T, r refusing) {
		r.Veto(always(syscall.ENETUNREACH))
		_, err := cm.Connect(context.Background(), r.a.QP, cm.Addr{Device: r.b.Dev.Addr(), Port: 1}, &cm.Params{Timeout: 5 * time.Millisecond})
		assert.ErrorIs(t, err, cm.ErrUnreachable)
		assert.ErrorIs(t, err, syscall.ENETUNREACH)
		assert.ErrorContains(t, err, "no route")
	})
}
