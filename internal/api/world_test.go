package api

import (
	"context"
	"io"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A world is what a call needs to succeed: two connected ends on a fabric. It makes
// anything else when asked.
type world struct {
	t    *testing.T
	ctx  context.Context
	net  rig.Net
	a, b *rig.End
}

var group = netip.MustParseAddrPort("239.1.2.3:4791")

func newWorld(t *testing.T) *world {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	t.Cleanup(cancel)
	w := &world{t: t, ctx: ctx, net: rig.Sim()}
	w.a, w.b = rig.NewPair(t, w.net, rig.Options{Size: 4096, CQDepth: 8, QP: verbs.QPConfig{MaxSendWR: 4, MaxRecvWR: 4}})
	return w
}

func (w *world) config() *verbs.Config { return &verbs.Config{Network: w.net.Network} }

func (w *world) set() *verbs.DeviceSet {
	s := new(verbs.DeviceSet)
	must(s.Add("first", w.net.Addr, w.config()))
	w.t.Cleanup(func() { require.NoError(w.t, s.Close()) })
	return s
}

func ud(e *rig.End) *verbs.QP {
	return must(e.PD.CreateQP(verbs.QPConfig{Type: verbs.UD, SendCQ: e.CQ, RecvCQ: e.CQ, MaxSendWR: 1}))
}

func (w *world) readyUD() *verbs.QP {
	q := ud(w.a)
	require.NoError(w.t, q.Ready())
	return q
}

func srq(e *rig.End) *verbs.SRQ { return must(e.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 2})) }

func (w *world) mapped() *verbs.MR {
	m := must(w.a.PD.AllocMR(1))
	must(m.Map([][]byte{w.a.Buf}, 0, 4096))
	return m
}

func (w *world) bind(typ verbs.MWType) verbs.Bind {
	m, window := w.a.Register(w.a.Buf, verbs.AccessBind), must(w.a.PD.AllocMW(typ))
	return verbs.Bind{MW: window, Key: window.RKey().Next(), MR: m, Addr: m.Addr(), Length: 8, Access: verbs.AccessRemoteRead}
}

// completed returns a CQ that holds a completion, and has fired on its channel.
func (w *world) completed() (*verbs.CQ, *verbs.CompChannel) {
	ch := must(w.a.Dev.CreateCompChannel())
	e := *w.a
	e.CQ = must(e.Dev.CreateCQ(1, &verbs.CQConfig{Channel: ch}))
	e.QP = e.NewQP()
	require.NoError(w.t, e.CQ.Arm(false))
	require.NoError(w.t, e.QP.Init())
	e.Recv(1)
	e.Move(verbs.StateError)
	return e.CQ, ch
}

// asked returns a listener of a's device, to which a client has sent a request.
func (w *world) asked(typ verbs.QPType) *cm.Listener {
	l := must(cm.Listen(w.a.Dev, 0, &cm.ListenConfig{Type: typ}))
	if typ == verbs.UD {
		go cm.Resolve(w.ctx, ud(w.b), l.Addr(), nil) //nolint:errcheck // The server's side is under test.
	} else {
		go cm.Connect(w.ctx, w.b.NewQP(), l.Addr(), nil) //nolint:errcheck // The same.
	}
	return l
}

func (w *world) request(typ verbs.QPType) *cm.Request { return must(w.asked(typ).Next(w.ctx)) }
func (w *world) conn() *cm.Conn                       { return must(w.request(verbs.RC).Accept(w.a.NewQP(), nil)) }

// server returns the address at which b's device says yes to one client.
func (w *world) server(typ verbs.QPType) cm.Addr {
	l, rc, datagram := must(cm.Listen(w.b.Dev, 0, &cm.ListenConfig{Type: typ})), w.b.NewQP(), ud(w.b)
	go func() {
		switch r, err := l.Next(w.ctx); {
		case err != nil:
		case typ == verbs.UD:
			_ = r.Answer(datagram, nil) // the client's side is under test
		default:
			_, _ = r.Accept(rc, nil)
		}
	}()
	return l.Addr()
}

// handles makes a new handle of each type on an end's device.
var handles = map[reflect.Type]func(*rig.End) io.Closer{
	reflect.TypeFor[*verbs.Device]():      func(e *rig.End) io.Closer { return e.Dev },
	reflect.TypeFor[*verbs.PD]():          func(e *rig.End) io.Closer { return e.NewPD() },
	reflect.TypeFor[*verbs.MR]():          func(e *rig.End) io.Closer { return must(e.PD.AllocMR(1)) },
	reflect.TypeFor[*verbs.MW]():          func(e *rig.End) io.Closer { return must(e.PD.AllocMW(verbs.MWType2)) },
	reflect.TypeFor[*verbs.AH]():          func(e *rig.End) io.Closer { return must(e.PD.CreateAH(e.Dev.Addr())) },
	reflect.TypeFor[*verbs.CQ]():          func(e *rig.End) io.Closer { return must(e.Dev.CreateCQ(1, nil)) },
	reflect.TypeFor[*verbs.CompChannel](): func(e *rig.End) io.Closer { return must(e.Dev.CreateCompChannel()) },
	reflect.TypeFor[*verbs.QP]():          func(e *rig.End) io.Closer { return e.NewQP() },
	reflect.TypeFor[*verbs.SRQ]():         func(e *rig.End) io.Closer { return srq(e) },
}
