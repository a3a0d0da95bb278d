package hardening

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
)

var rounds = flag.Int("rounds", 4, "the number of seeds for closing at random, on each network")

// Each round makes one of everything, blocks a goroutine in every call that can
// block, and sets traffic going. Then two goroutines close each object, at moments
// that the seed decides.
func TestCloseAtAnyMoment(t *testing.T) {
	require.NoError(t, rig.NewEnd(t, rig.UDP(udp.Config{}), rig.Options{}).Dev.Close()) // the runtime opens its poller on first use
	test := func(t *testing.T, n rig.Net) {
		const atOnce = 4 // whatever -parallel is: a round mostly waits for its mute peer
		for first := 0; first < *rounds; first += atOnce {
			goroutines, open := runtime.NumGoroutine(), descriptors()
			var all sync.WaitGroup
			for seed := first; seed < min(first+atOnce, *rounds); seed++ {
				all.Go(func() {
					t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) { newScene(t, n).closeAll(uint64(seed)) })
				})
			}
			all.Wait()
			if t.Failed() {
				return
			}
			eventually(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
			require.LessOrEqual(t, descriptors(), open, "open descriptors after the seeds from %d", first)
		}
	}
	t.Run("sim", func(t *testing.T) { test(t, rig.Sim()) })
	onUDP(t, test)
}

// Each multicast group has a socket and a goroutine besides the device's own.
func TestRemovalLeavesTheGroups(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the loopback may have no multicast")
	}
	onUDP(t, func(t *testing.T, n rig.Net) {
		require.NoError(t, rig.NewEnd(t, n, rig.Options{}).Dev.Close()) // the runtime opens its poller on first use
		goroutines, open := runtime.NumGoroutine(), descriptors()
		var set verbs.DeviceSet
		dev := must(set.Add("roce0", n.Addr, &verbs.Config{Network: n.Network}))
		defer dev.Close()
		cq := must(dev.CreateCQ(1, nil))
		qp := must(must(dev.AllocPD(nil)).CreateQP(verbs.QPConfig{Type: verbs.UD, SendCQ: cq, RecvCQ: cq}))
		require.NoError(t, qp.Attach(netip.AddrPortFrom(netip.MustParseAddr("239.1.2.5"), dev.Addr().Port())))

		require.NoError(t, set.Remove("roce0"))
		assert.LessOrEqual(t, descriptors(), open)
		eventually(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
	})
}

// A closer is one way to end an object, with the calls that this must end.
type closer struct {
	name  string
	close func() error
	wakes []*call
}

// A scene is two devices in full use.
type scene struct {
	t       *testing.T
	a, b    *rig.End
	objects []closer
	devices []closer
	calls   map[*verbs.Device][]*call
	loops   []*atomic.Int64 // the steps that each has made
}

// block starts a call on dev that only a closing can end.
func (s *scene) block(dev *verbs.Device, name string, f func() error) *call {
	c := start(name, f)
	s.calls[dev] = append(s.calls[dev], c)
	return c
}

// loop is block for traffic, which goes on until a step fails.
func (s *scene) loop(dev *verbs.Device, name string, next step) *call {
	steps := new(atomic.Int64)
	s.loops = append(s.loops, steps)
	return s.block(dev, name, func() error {
		for ; ; steps.Add(1) {
			if err := next(); err != nil {
				return err
			}
			runtime.Gosched()
		}
	})
}

func (s *scene) add(o io.Closer, wakes ...*call) {
	s.objects = append(s.objects, closer{fmt.Sprintf("%T", o), o.Close, wakes})
}

// sibling returns a new CQ and QP on e's device.
func (s *scene) sibling(e *rig.End) *rig.End {
	e = e.Sibling()
	s.add(e.CQ)
	s.add(e.QP)
	return e
}

func (s *scene) waitOn(dev *verbs.Device, cq *verbs.CQ) *call {
	return s.block(dev, "CQ.Wait", func() error {
		for wcs := make([]verbs.WC, 4); ; {
			if _, err := cq.Wait(context.Background(), wcs); err != nil {
				return err
			}
		}
	})
}

func (s *scene) watch(dev *verbs.Device, name string, ctx context.Context) *call {
	return s.block(dev, name, func() error {
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

func newScene(t *testing.T, n rig.Net) *scene {
	s := &scene{t: t, calls: map[*verbs.Device][]*call{}}
	var set verbs.DeviceSet
	set.Watch(verbs.Watcher{Removed: func(d *verbs.Device) { _ = d.Close() }}) // the closers check the result
	s.a = rig.NewEnd(t, n, rig.Options{})
	b := *s.a
	b.Dev, b.Buf = must(set.Add("b", n.Addr, &verbs.Config{Network: n.Network})), make([]byte, len(s.a.Buf))
	b.PD = must(b.Dev.AllocPD(nil))
	b.MR = b.Register(b.Buf, rig.AllAccess|verbs.AccessBind)
	s.b = b.Sibling()

	s.addQueues(s.a)
	s.addQueues(s.b)
	s.addTraffic()
	s.addDatagrams()
	s.addHandshakes()
	s.addMutePeer(n)
	s.addSockets()
	for _, e := range []*rig.End{s.a, s.b} {
		s.add(e.PD)
		s.add(e.MR)
		s.add(e.CQ)
		s.add(e.QP)
		s.devices = append(s.devices, closer{"Device", e.Dev.Close, s.calls[e.Dev]})
	}
	s.devices = append(s.devices, closer{"DeviceSet", set.Close, nil},
		closer{"DeviceSet.Remove", func() error { return ignore(set.Remove("b"), fs.ErrNotExist) }, nil})
	return s
}

// ignore drops the errors of the given kinds.
func ignore(err error, kinds ...error) error {
	if slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
		return nil
	}
	return err
}

// addQueues blocks the calls of package verbs, and keeps making objects.
func (s *scene) addQueues(e *rig.End) {
	dev, forever := e.Dev, context.Background()
	channel := must(dev.CreateCompChannel())
	cq := must(dev.CreateCQ(4, &verbs.CQConfig{Channel: channel}))
	require.NoError(s.t, cq.Arm(false))
	for range 2 { // one must pass the news on to the other
		s.add(cq, s.waitOn(dev, cq))
		s.add(channel, s.block(dev, "CompChannel.Next", func() error { return second(channel.Next(forever)) }))
		s.block(dev, "NextEvent", func() error {
			for {
				if _, err := dev.NextEvent(forever); err != nil {
					return err
				}
			}
		})
	}
	s.add(cq, s.loop(dev, "CQ.Poll", func() error { return second(cq.Poll(make([]verbs.WC, 1))) }))

	unpolled := s.sibling(e)
	require.NoError(s.t, unpolled.QP.Init())
	unpolled.Recv(1)
	s.add(unpolled.QP, s.block(dev, "QP.Drain", func() error { return unpolled.QP.Drain(forever) }))
	eventually(s.t, "Drain to begin", func() bool { return unpolled.QP.State() == verbs.StateError })

	s.add(e.PD, s.loop(dev, "making objects", func() error {
		mr, err := e.PD.RegMR(e.Buf, rig.AllAccess)
		if err != nil {
			return err
		}
		defer mr.Close()
		mr.Do(func() {})
		qp, err := e.PD.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: e.CQ, RecvCQ: e.CQ})
		if err != nil {
			return err
		}
		return qp.Close()
	}))
}

func second[T any](_ T, err error) error { return err }

// addTraffic has a READ, and a WRITE through a window, going on one connection, and
// SENDs to an SRQ on another.
func (s *scene) addTraffic() {
	a, b := s.sibling(s.a), s.sibling(s.b)
	dialed, accepted := connect(s.t, a, b, nil)
	s.add(dialed, s.watch(a.Dev, "the client's Conn.Context", dialed.Context()))
	s.add(accepted, s.watch(b.Dev, "the server's Conn.Context", accepted.Context()))
	window := must(b.PD.AllocMW(verbs.MWType1))
	s.add(window)
	key := must(b.QP.BindMW(1, verbs.SendSignaled, verbs.Bind{MW: window, MR: b.MR, Addr: b.MR.Addr(), Length: 1 << 16, Access: verbs.AccessRemoteWrite}))
	b.Done(1)
	read, write := a.WR(1, verbs.OpRead, 9000, b), a.WR(2, verbs.OpWrite, 9000, b)
	write.RKey = key
	s.add(a.CQ, s.loop(a.Dev, "READs and WRITEs", func() error { return errors.Join(complete(a, read), complete(a, write)) }))

	srq := must(b.PD.CreateSRQ(verbs.SRQConfig{MaxWR: 4}))
	s.add(srq)
	shared := *s.b
	shared.Config.SRQ = srq
	from, to := s.sibling(s.a), s.sibling(&shared)
	rig.Connect(s.t, from.QP, to.QP)
	s.add(from.CQ, s.loop(a.Dev, "SENDs", func() error { return complete(from, verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSignaled}) }))
	s.add(to.CQ, s.loop(b.Dev, "receives", func() error {
		if err := srq.PostRecv(verbs.RecvWR{}); err != nil {
			return err
		}
		return second(to.CQ.Wait(context.Background(), make([]verbs.WC, 1)))
	}))
}

// addDatagrams has a UD QP send to itself through an AH, and wait for a resolution.
func (s *scene) addDatagrams() {
	ud := *s.a
	ud.Config.Type = verbs.UD
	e := s.sibling(&ud)
	require.NoError(s.t, e.QP.Ready())
	ah := must(e.PD.CreateAH(e.Dev.Addr()))
	send := verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSignaled, To: verbs.Dest{AH: ah, QPN: e.QP.QPN()}}
	s.add(ah)
	s.add(e.CQ, s.loop(e.Dev, "datagrams", func() error { return complete(e, send) }))

	if runtime.GOOS == "linux" { // whose loopback is sure to have multicast
		group := netip.AddrPortFrom(netip.MustParseAddr("239.1.2.4"), e.Dev.Addr().Port())
		require.NoError(s.t, e.QP.Attach(group))
		s.objects = append(s.objects, closer{"QP.Detach", func() error { return ignore(e.QP.Detach(group), verbs.ErrInvalid) }, nil})
	}

	l := must(cm.Listen(s.b.Dev, 0, &cm.ListenConfig{Type: verbs.UD}))
	s.add(l)
	s.block(e.Dev, "cm.Resolve", func() error {
		_, _, err := cm.Resolve(context.Background(), e.QP, l.Addr(), nil)
		return err
	})
	must(l.Next(s.t.Context()))
}

// addHandshakes leaves requests unanswered, in the program's hands and in a backlog.
func (s *scene) addHandshakes() {
	dial := func(l *cm.Listener) {
		e := s.sibling(s.a)
		s.add(e.QP, s.block(e.Dev, "cm.Connect", func() error { return second(cm.Connect(context.Background(), e.QP, l.Addr(), nil)) }))
	}
	attended, neglected := must(cm.Listen(s.b.Dev, 0, nil)), must(cm.Listen(s.b.Dev, 0, nil))
	dial(attended)
	request := must(attended.Next(s.t.Context()))
	s.objects = append(s.objects, closer{
		"Request.Reject", func() error {
			return ignore(request.Reject(nil), verbs.ErrInvalid, verbs.ErrClosed, verbs.ErrRemoved, cm.ErrRejected)
		},
		[]*call{s.watch(s.b.Dev, "Request.Context", request.Context())},
	})
	for range 2 {
		s.add(attended, s.block(s.b.Dev, "Listener.Next", func() error { return second(attended.Next(context.Background())) }))
	}
	dial(neglected)
	s.add(neglected)
	s.block(s.a.Dev, "rsocket.Dial", func() error {
		to := netip.AddrPortFrom(s.b.Dev.Addr().Addr(), neglected.Addr().Port)
		return second(rsocket.Dial(context.Background(), s.a.Dev, to.String(), &rsocket.Config{PeerUDPPort: s.b.Dev.Addr().Port()}))
	})
}

// addMutePeer blocks the calls that wait for the last message of an exchange.
func (s *scene) addMutePeer(n rig.Net) {
	n, faults := n.Faulty(1)
	mute, forever := rig.NewEnd(s.t, n, rig.Options{}), context.Background()
	_, leaving := connect(s.t, mute, s.sibling(s.b), nil)
	require.NoError(s.t, leaving.Established(forever))
	faults.Add(fault.Rule{Match: fault.Match{Kind: fault.RTU | fault.DREP}, Do: fault.Drop()})
	s.block(s.b.Dev, "Conn.Disconnect", func() error { return leaving.Disconnect(forever) })
	s.b.Await("cm_sent_dreq", 1)
	_, unconfirmed := connect(s.t, mute.Sibling(), s.sibling(s.b), nil)
	s.add(unconfirmed, s.block(s.b.Dev, "Conn.Established", func() error { return unconfirmed.Established(forever) }))
}

// addSockets has one stream busy, one stuck both ways, and more that come and go.
func (s *scene) addSockets() {
	a, b := s.a.Dev, s.b.Dev
	cfg := rsocket.Config{ReceiveBuffer: 8 << 10, SendBuffer: 8 << 10, PeerUDPPort: b.Addr().Port()}
	l := must(rsocket.Listen(b, 0, &cfg))
	client, server := streams(s.t, a, b, l, cfg)
	s.add(client, s.loop(a, "a stream", echoing(client)))
	s.add(server, s.block(b, "its echo", func() error { return echo(server) }))

	stuck, deaf := streams(s.t, a, b, l, cfg)
	s.add(deaf)
	for range 2 {
		s.add(stuck,
			s.block(a, "Conn.Read", func() error { return second(stuck.Read(make([]byte, 1))) }),
			s.block(a, "Conn.Write", func() error { return second(stuck.Write(make([]byte, 32<<10))) }))
		s.add(l, s.block(b, "Listener.Accept", func() error {
			for {
				c, err := l.Accept()
				if err != nil {
					return err
				}
				_ = c.Close() // only a second Close fails
			}
		}))
	}
	s.loop(a, "dialing", func() error {
		c, err := rsocket.Dial(context.Background(), a, l.Addr().String(), &cfg)
		if err != nil {
			return err
		}
		return c.Close()
	})
}

// closeAll ends the scene, in one of four ways by turns: the objects at once and then
// the devices, all at once, and the objects one by one, forwards or backwards.
func (s *scene) closeAll(seed uint64) {
	t, random := s.t, rand.New(rand.NewPCG(seed, 0))
	calls := slices.Concat(s.calls[s.a.Dev], s.calls[s.b.Dev])
	eventually(t, "the traffic to start", func() bool {
		return slices.ContainsFunc(calls, (*call).returned) || !slices.ContainsFunc(s.loops, func(n *atomic.Int64) bool { return n.Load() == 0 })
	})
	for _, c := range calls {
		if c.returned() {
			t.Errorf("%s has returned before anything was closed: %v", c.name, c.err)
		}
	}
	stages := [][]closer{s.objects, s.devices}
	switch seed % 4 {
	case 1:
		stages = [][]closer{slices.Concat(stages...)}
	case 3:
		slices.Reverse(s.objects)
		fallthrough
	case 2:
		s.closeOneByOne()
	}
	for _, stage := range stages {
		var closing []*call
		for _, c := range slices.Concat(stage, stage) {
			delay := time.Duration(random.IntN(4)) * time.Millisecond
			closing = append(closing, start("the closing of "+c.name, func() error { return c.run(delay) }))
		}
		for _, c := range closing {
			assert.NoError(t, c.result(t), c.name)
		}
	}
	for _, c := range calls {
		// The shortest timeout here is 30 s. It must not stand in for a wake-up.
		err := c.result(t)
		assert.Error(t, ignore(err, cm.ErrTimeout, cm.ErrUnreachable, verbs.StatusRetryExceeded), "%s has returned %v", c.name, err)
	}
}

// closeOneByOne leaves each object's own Close to wake its waiters: in one direction
// or the other, its peer is still open.
func (s *scene) closeOneByOne() {
	left := slices.Clone(s.objects)
	eventually(s.t, "the objects to be free", func() bool {
		left = slices.DeleteFunc(left, func(c closer) bool {
			err := start("the closing of "+c.name, c.close).result(s.t)
			if errors.Is(err, verbs.ErrBusy) {
				return false
			}
			assert.NoError(s.t, ignore(err, net.ErrClosed), c.name)
			for _, woken := range c.wakes {
				eventually(s.t, fmt.Sprint("the closing of ", c.name, " to end ", woken.name), woken.returned)
			}
			return true
		})
		return len(left) == 0
	})
}

// run closes the object once nothing uses it, and waits for the calls that this ends.
func (c closer) run(delay time.Duration) error {
	time.Sleep(delay)
	err := c.close()
	for ; errors.Is(err, verbs.ErrBusy); err = c.close() {
		time.Sleep(time.Millisecond)
	}
	for _, woken := range c.wakes {
		<-woken.done
	}
	return ignore(err, net.ErrClosed) // which a socket's second Close returns
}
