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
	"github.com/goroce/goroce/cm/rsocket"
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
			t.Parallel()
			spy := &udp.Spy{Network: *udp.New(&cfg)}
			test(t, refusing{spy, rig.NewEnd(t, rig.Net{Network: spy, Addr: "127.0.0.1:0"}, o), rig.NewEnd(t, rig.UDP(cfg), o)})
		})
	}
}

// withEachError runs test for each error that has a counter of its own.
func withEachError(t *testing.T, o rig.Options, test func(t *testing.T, r refusing, errno syscall.Errno, counter string)) {
	for errno, counter := range map[syscall.Errno]string{
		syscall.ENETUNREACH: "send_err_route", syscall.EHOSTUNREACH: "send_err_route",
		syscall.EMSGSIZE: "send_err_size", syscall.EPERM: "send_err_denied",
	} {
		t.Run(errno.Error(), func(t *testing.T) {
			onEachPath(t, o, func(t *testing.T, r refusing) { test(t, r, errno, counter) })
		})
	}
}

// withoutRoom runs test for each error that says that the packet may be sent later.
func withoutRoom(t *testing.T, o rig.Options, test func(t *testing.T, r refusing, errno syscall.Errno)) {
	for _, errno := range []syscall.Errno{syscall.EAGAIN, syscall.ENOBUFS} {
		t.Run(errno.Error(), func(t *testing.T) {
			onEachPath(t, o, func(t *testing.T, r refusing) { test(t, r, errno) })
		})
	}
}

// sometimes refuses the first sends, and then a share of the rest.
func sometimes(errno syscall.Errno, oneIn int) udp.Veto {
	random, calls := rand.New(rand.NewPCG(uint64(errno), 0)), 0
	return func(int, bool) syscall.Errno {
		calls++
		if calls <= 8 || random.IntN(oneIn) == 0 {
			return errno
		}
		return 0
	}
}

func TestPacketsWaitForRoom(t *testing.T) {
	for name, c := range map[string]struct {
		typ verbs.QPType
		op  verbs.Op
	}{"UC SEND": {verbs.UC, verbs.OpSend}, "RC WRITE": {verbs.RC, verbs.OpWrite}, "READ response": {verbs.RC, verbs.OpRead}} {
		t.Run(name, func(t *testing.T) {
			withoutRoom(t, rig.Options{QP: verbs.QPConfig{Type: c.typ}}, func(t *testing.T, r refusing, errno syscall.Errno) {
				rig.Connect(t, r.a.QP, r.b.QP)
				r.Veto(sometimes(errno, 3))
				from, to := r.a, r.b
				if c.op == verbs.OpRead {
					from, to = to, from
				}
				to.Recv(1, to.SGL(0, len(to.Buf))...)
				from.Post(from.WR(2, c.op, len(from.Buf), to))
				from.Done(2)
				if c.op == verbs.OpSend {
					to.Done(1)
				}
				assert.Equal(t, r.a.Buf, r.b.Buf)
				assert.NotZero(t, r.a.Counter("send_waits"))
				assert.Equal(t, errno == syscall.ENOBUFS, r.a.Counter("qdisc_drops") > 0)
				assert.Zero(t, r.a.Counter("send_err")+r.b.Counter("out_of_seq_request")+r.b.Counter("drop_response_gap"))
			})
		})
	}
}

func TestLastingLackOfRoomIsTheCauseOfTheTimeout(t *testing.T) {
	withoutRoom(t, rig.Options{}, func(t *testing.T, r refusing, errno syscall.Errno) {
		require.NoError(t, r.a.QP.Connect(r.b.QP.Endpoint(), impatient))
		r.Veto(always(errno))
		r.a.Post(r.a.WR(1, verbs.OpWrite, 20000, r.b))
		assert.ErrorIs(t, r.a.Expect(1, verbs.StatusRetryExceeded).Err(), errno)
		assert.Zero(t, r.a.Counter("offload_fallbacks"), "segmentation was not to blame")
	})
}

func always(errno syscall.Errno) udp.Veto { return func(int, bool) syscall.Errno { return errno } }

var impatient = &verbs.ConnectConfig{Timeout: time.Millisecond}

func TestPassingRefusalsAreRetried(t *testing.T) {
	withEachError(t, rig.Options{}, func(t *testing.T, r refusing, errno syscall.Errno, counter string) {
		rig.Connect(t, r.a.QP, r.b.QP)
		r.Veto(sometimes(errno, 10))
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
		_, err := cm.Connect(context.Background(), r.a.QP, cm.Addr{Device: r.b.Dev.Addr(), Port: 1}, &cm.Params{Timeout: 200 * time.Millisecond})
		assert.ErrorIs(t, err, cm.ErrUnreachable)
		assert.ErrorIs(t, err, syscall.ENETUNREACH)
		assert.ErrorContains(t, err, "no route")
	})
}

// Most callers' contexts end long before the default Timeout does.
func TestRefusalIsTheCauseOfADialThatItsContextEnds(t *testing.T) {
	onEachPath(t, rig.Options{}, func(t *testing.T, r refusing) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		r.Veto(func(int, bool) syscall.Errno {
			cancel()
			return syscall.EPERM
		})
		_, err := rsocket.Dial(ctx, r.a.Dev, "127.0.0.1:1", &rsocket.Config{PeerUDPPort: r.b.Dev.Addr().Port()})
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, syscall.EPERM)
	})
}

// Small packets get through a narrow path, and are answered.
func TestProgressOfAnotherQPDoesNotHideTheCause(t *testing.T) {
	onEachPath(t, rig.Options{}, func(t *testing.T, r refusing) {
		smallA, smallB := r.a.Sibling(), r.b.Sibling()
		rig.Connect(t, smallA.QP, smallB.QP)
		attr := r.a.Attr(r.b.QP.Endpoint())
		attr.Timeout, attr.RetryCount = 13, 0 // one try, of 34 ms
		r.a.Walk(attr, verbs.StateRTS)
		r.Veto(func(size int, _ bool) syscall.Errno {
			if size > 1500 {
				return syscall.EMSGSIZE
			}
			return 0
		})
		r.a.Post(r.a.WR(1, verbs.OpWrite, 4096, r.b))
		smallA.Post(smallA.WR(2, verbs.OpWrite, 8, smallB))
		smallA.Done(2)
		assert.ErrorIs(t, r.a.Expect(1, verbs.StatusRetryExceeded).Err(), syscall.EMSGSIZE)
	})
}

func TestOldRefusalIsNotBlamed(t *testing.T) {
	onEachPath(t, rig.Options{}, func(t *testing.T, r refusing) {
		first, idle := r.a.Sibling(), r.b.QP.Endpoint()
		require.NoError(t, first.QP.Connect(idle, impatient))
		require.NoError(t, r.a.QP.Connect(idle, impatient))
		r.Veto(always(syscall.EPERM))
		first.Post(first.WR(1, verbs.OpWrite, 8, r.b))
		require.ErrorIs(t, first.Expect(1, verbs.StatusRetryExceeded).Err(), syscall.EPERM)

		r.Veto(always(0))
		r.a.Post(r.a.WR(2, verbs.OpWrite, 8, r.b))
		assert.NotErrorIs(t, r.a.Expect(2, verbs.StatusRetryExceeded).Err(), syscall.EPERM)
	})
}
