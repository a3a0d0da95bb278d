package cm_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs/verbstest"
)

// mishaps is what may happen to one kind of message. Those that are fatal keep it
// from arriving before its sender gives up.
var mishaps = []struct {
	name  string
	rule  fault.Rule
	fatal bool
}{
	{"dropped", fault.Rule{Count: 1, Do: fault.Drop()}, false},
	{"dropped thrice", fault.Rule{Count: 3, Do: fault.Drop()}, false},
	{"duplicated", fault.Rule{Do: fault.Duplicate()}, false},
	{"delayed past its retry", fault.Rule{Count: 1, Do: fault.Delay(300 * time.Millisecond)}, false},
	{"delayed past all timeouts", fault.Rule{Count: 1, Do: fault.Delay(5 * time.Minute)}, false},
	{"always dropped", fault.Rule{Do: fault.Drop()}, true},
	{"always delayed past all timeouts", fault.Rule{Do: fault.Delay(2 * time.Minute)}, true},
}

// eachMishap runs test with each mishap befalling each kind of message.
func eachMishap(t *testing.T, opts verbstest.Config, kinds map[string]fault.Kind, test func(t *testing.T, l *lab, kind fault.Kind, fatal bool)) {
	for name, kind := range kinds {
		for _, m := range mishaps {
			t.Run(name+" "+m.name, func(t *testing.T) {
				virtually(t, opts, func(t *testing.T, l *lab) {
					m.rule.Match.Kind = kind
					h := l.Faults.Add(m.rule)
					test(t, l, kind, m.fatal)
					l.settle()
					assert.Positive(t, h.Hits())
				})
			})
		}
	}
}

// serve gives each request to answer, after a pause that draws an MRA. The result
// stops that, and returns the number of requests.
func (l *lab) serve(answer func(*cm.Request)) (stop func() int) {
	ctx, cancel := context.WithCancel(l.t.Context())
	requests := make(chan int)
	go func() {
		for n := 0; ; n++ {
			r, err := l.listener.Next(ctx)
			if err != nil {
				requests <- n
				return
			}
			time.Sleep(50 * time.Millisecond)
			answer(r)
		}
	}()
	return func() int {
		cancel()
		return <-requests
	}
}

func TestSidesAgreeOnAConnection(t *testing.T) {
	kinds := map[string]fault.Kind{"REQ": fault.REQ, "MRA": fault.MRA, "REP": fault.REP, "RTU": fault.RTU, "DREQ": fault.DREQ, "DREP": fault.DREP}
	eachMishap(t, rc, kinds, func(t *testing.T, l *lab, kind fault.Kind, fatal bool) {
		accepted := make(chan *cm.Conn, 100)
		stop := l.serve(func(r *cm.Request) {
			// Only keepalive can end a connection whose DREQs never arrive.
			if c, err := r.Accept(l.server.QP, &cm.Params{KeepAlive: time.Minute}); err == nil {
				accepted <- c
			} else {
				_ = r.Reject(nil) // a late copy, when the QP has been used
			}
		})
		defer stop()
		d := <-l.dial(t.Context(), l.client.QP, nil)
		if fatal && kind&(fault.REQ|fault.REP|fault.RTU) != 0 {
			if kind == fault.RTU {
				requireRejected(t, cause(t, d.conn), cm.ReasonTimeout)
			} else {
				require.Error(t, d.err)
			}
			l.settle()
			for len(accepted) > 0 {
				assert.Error(t, (<-accepted).Established(t.Context()))
			}
			return
		}
		require.NoError(t, d.err)
		server := <-accepted
		require.NoError(t, server.Established(t.Context()))
		time.Sleep(time.Second)
		l.exchange()
		err := d.conn.Disconnect(t.Context())
		if fatal && kind != fault.MRA {
			assert.ErrorIs(t, err, cm.ErrTimeout)
			assert.Error(t, cause(t, server))
		} else {
			assert.NoError(t, err)
			assert.ErrorIs(t, cause(t, server), cm.ErrDisconnected)
		}
		l.settle()
		assert.Equal(t, 1, counter(t, l.server, "cm_ids_opened"), "no late copy looks new")
		assert.Equal(t, []int{1, 1}, []int{counter(t, l.client, "cm_timewait_exits"), counter(t, l.server, "cm_timewait_exits")})
	})
}

func TestSidesAgreeOnARejection(t *testing.T) {
	eachMishap(t, rc, map[string]fault.Kind{"REQ": fault.REQ, "REJ": fault.REJ}, func(t *testing.T, l *lab, kind fault.Kind, fatal bool) {
		stop := l.serve(func(r *cm.Request) { assert.NoError(t, r.Reject([]byte("no"))) })
		if err := (<-l.dial(t.Context(), l.client.QP, nil)).err; fatal {
			assert.True(t, errors.Is(err, cm.ErrUnreachable) || errors.Is(err, cm.ErrTimeout), "%v", err)
		} else {
			assert.Equal(t, padded("no", cm.MaxRejectData), requireRejected(t, err, cm.ReasonConsumer))
		}
		l.settle()
		if fatal && kind == fault.REQ {
			assert.Zero(t, stop(), "the request has been withdrawn before it arrives")
		} else {
			assert.Equal(t, 1, stop())
		}
	})
}

func TestSidesAgreeOnAResolution(t *testing.T) {
	eachMishap(t, ud, map[string]fault.Kind{"SIDR_REQ": fault.SIDRReq, "SIDR_REP": fault.SIDRRep}, func(t *testing.T, l *lab, _ fault.Kind, fatal bool) {
		stop := l.serve(func(r *cm.Request) { assert.NoError(t, r.Answer(l.server.QP, nil)) })
		if got := <-l.resolve(l.listener.Addr(), ""); fatal {
			assert.ErrorIs(t, got.err, cm.ErrUnreachable)
		} else {
			require.NoError(t, got.err)
			l.sendTo(got.dest)
		}
		l.settle()
		assert.Equal(t, min(1, counter(t, l.server, "cm_rcvd_sidr_req")), stop())
	})
}

func TestLostWithdrawalIsMadeGood(t *testing.T) {
	virtually(t, rc, func(t *testing.T, l *lab) {
		l.lose(fault.REJ, 1)
		ctx, cancel := context.WithCancel(t.Context())
		result := l.dial(ctx, l.client.QP, nil)
		r := l.next()
		cancel()
		require.ErrorIs(t, (<-result).err, context.Canceled)
		requireRejected(t, must(r.Accept(l.server.QP, nil)).Established(t.Context()), cm.ReasonUnknownID)
		l.settle()
	})
}
