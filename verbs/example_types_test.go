package verbs_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

// A host is a device with the objects that most programs need.
type host struct {
	dev *verbs.Device
	pd  *verbs.PD
	cq  *verbs.CQ
	qp  *verbs.QP
	mr  *verbs.MR // over buf
	buf []byte
}

func newHost(fabric *sim.Network, addr string, typ verbs.QPType) *host {
	h := &host{dev: must(verbs.Open(addr, &verbs.Config{Network: fabric})), buf: make([]byte, 4096)}
	h.pd, h.cq = must(h.dev.AllocPD(nil)), must(h.dev.CreateCQ(32, nil))
	h.mr = must(h.pd.RegMR(h.buf, verbs.AccessLocalWrite|verbs.AccessRemoteRead|verbs.AccessRemoteAtomic|verbs.AccessBind))
	h.qp = must(h.pd.CreateQP(verbs.QPConfig{
		Type: typ, SendCQ: h.cq, RecvCQ: h.cq, MaxSendWR: 8, MaxRecvWR: 8, MaxInline: 64, SignalAll: true,
	}))
	return h
}

// twoHosts returns hosts inside this process, with their QPs in RTS.
func twoHosts(typ verbs.QPType) (a, b *host, closeBoth func()) {
	fabric := sim.New(nil)
	a, b = newHost(fabric, "10.0.0.1", typ), newHost(fabric, "10.0.0.2", typ)
	if typ == verbs.UD {
		check(errors.Join(a.qp.Ready(), b.qp.Ready()))
	} else {
		check(errors.Join(a.qp.Connect(b.qp.Endpoint(), nil), b.qp.Connect(a.qp.Endpoint(), nil)))
	}
	return a, b, func() { check(errors.Join(a.dev.Close(), b.dev.Close())) }
}

func (h *host) next() verbs.WC {
	var wcs [1]verbs.WC
	must(h.cq.Wait(context.Background(), wcs[:]))
	return wcs[0]
}

func inlineSend(text string) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendInline, SGL: []verbs.SGE{{Data: []byte(text)}}}
}

// A device can be given the limits of the card that a program will meet.
func ExampleDevice() {
	dev := must(verbs.Open("127.0.0.1:0", &verbs.Config{Limits: verbs.Limits{MaxCQE: 1024}}))
	defer dev.Close() // and with it all that was made on it

	_, err := dev.CreateCQ(2000, nil)
	fmt.Println(errors.Is(err, verbs.ErrLimit))
	fmt.Println(err)
	// Output:
	// true
	// verbs: create CQ: depth is 2000, more than the device's MaxCQE of 1024
}

// A key serves only the QPs of its own PD.
func ExamplePD() {
	a, _, closeBoth := twoHosts(verbs.RC)
	defer closeBoth()

	other := must(a.dev.AllocPD(nil))
	theirs := must(other.RegMR(make([]byte, 8), 0))
	err := a.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, SGL: []verbs.SGE{theirs.SGE(0, 8)}})
	fmt.Println(errors.Is(err, verbs.ErrWrongPD), a.qp.State())
	fmt.Println(errors.Is(other.Close(), verbs.ErrBusy))
	// Output:
	// true RTS
	// true
}

// A SEND lands in the oldest receive of the peer.
func ExampleQP() {
	a, b, closeBoth := twoHosts(verbs.RC)
	defer closeBoth()

	check(b.qp.PostRecv(verbs.RecvWR{ID: 7, SGL: []verbs.SGE{b.mr.SGE(0, 64)}}))
	n := copy(a.buf, "hello")
	check(a.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, SGL: []verbs.SGE{a.mr.SGE(0, n)}}))
	check(a.next().Err())

	wc := b.next()
	check(wc.Err())
	fmt.Printf("receive %d has %q\n", wc.ID, b.buf[:wc.ByteLen])
	// Output: receive 7 has "hello"
}

// A datagram arrives behind a header, and its completion says where to answer.
func ExampleQP_datagrams() {
	a, b, closeBoth := twoHosts(verbs.UD)
	defer closeBoth()
	for _, h := range []*host{a, b} {
		check(h.qp.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{h.mr.SGE(0, verbs.GRHSize+64)}}))
	}

	ping := inlineSend("ping")
	ping.To = b.qp.Endpoint().Dest()
	check(a.qp.PostSend(ping))
	check(a.next().Err())

	wc := b.next()
	fmt.Printf("%s from %v\n", b.buf[verbs.GRHSize:wc.ByteLen], wc.From.Addr)
	pong := inlineSend("pong")
	pong.To = wc.From
	check(b.qp.PostSend(pong))

	wc = a.next()
	fmt.Printf("%s from %v\n", a.buf[verbs.GRHSize:wc.ByteLen], wc.From.Addr)
	// Output:
	// ping from 10.0.0.1:4791
	// pong from 10.0.0.2:4791
}

// A failed request is a completion like any other, and those behind it are flushed.
func ExampleCQ() {
	a, b, closeBoth := twoHosts(verbs.RC)
	defer closeBoth()

	read := verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{a.mr.SGE(0, 8)}, RemoteAddr: b.mr.Addr(), RKey: b.mr.RKey()}
	chain := []verbs.SendWR{read, read, read}
	chain[1].RemoteAddr += uint64(len(b.buf))
	check(a.qp.PostSend(chain...))

	wcs := make([]verbs.WC, 16)
	for left := len(chain); left > 0; {
		n := must(a.cq.Wait(context.Background(), wcs))
		for _, wc := range wcs[:n] {
			fmt.Println(wc.Status)
		}
		left -= n
	}
	// Output:
	// success
	// remote access error
	// work request flushed
}

// One goroutine can wait for any number of CQs.
func ExampleCompChannel() {
	h := newHost(sim.New(nil), "10.0.0.1", verbs.RC)
	defer h.dev.Close()
	channel := must(h.dev.CreateCompChannel())
	cq := must(h.dev.CreateCQ(8, &verbs.CQConfig{Channel: channel, UserData: "storage"}))
	qp := must(h.pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: cq, RecvCQ: cq, MaxSendWR: 1, SignalAll: true}))
	check(qp.Connect(qp.Endpoint(), nil)) // to itself

	check(cq.Arm(false))
	check(qp.PostSend(verbs.SendWR{Op: verbs.OpWrite}))

	fired := must(channel.Next(context.Background()))
	check(fired.Arm(false)) // before polling, or a completion could slip in between
	fmt.Println(fired.UserData(), must(fired.Poll(make([]verbs.WC, 8))))
	// Output: storage 1
}

// Peers change a region with no call by its owner, who looks at it with Do.
func ExampleMR() {
	a, b, closeBoth := twoHosts(verbs.RC)
	defer closeBoth()

	b.mr.Do(func() { binary.NativeEndian.PutUint64(b.buf, 40) })
	check(a.qp.PostSend(verbs.SendWR{
		Op: verbs.OpFetchAdd, Add: 2, SGL: []verbs.SGE{a.mr.SGE(0, 8)}, RemoteAddr: b.mr.Addr(), RKey: b.mr.RKey(),
	}))
	check(a.next().Err())

	fmt.Println("was", binary.NativeEndian.Uint64(a.buf))
	b.mr.Do(func() { fmt.Println("is", binary.NativeEndian.Uint64(b.buf)) })
	// Output:
	// was 40
	// is 42
}

// Each use of a fast registration has a new key, which shuts out the last one's peer.
func ExamplePD_AllocMR() {
	a, b, closeBoth := twoHosts(verbs.RC)
	defer closeBoth()

	region := must(b.pd.AllocMR(1))
	lend := func(text string) verbs.Key {
		must(region.Map([][]byte{[]byte(text)}, 0, 4096))
		key := region.RKey()
		check(b.qp.PostSend(
			verbs.SendWR{Op: verbs.OpLocalInv, InvalidateKey: key},
			verbs.SendWR{Op: verbs.OpRegMR, Reg: verbs.FastReg{MR: region, Key: key.Next(), Access: verbs.AccessRemoteRead}},
		))
		check(errors.Join(b.next().Err(), b.next().Err()))
		return key.Next()
	}
	read := func(key verbs.Key) verbs.WC {
		check(a.qp.PostSend(verbs.SendWR{Op: verbs.OpRead, SGL: []verbs.SGE{a.mr.SGE(0, 3)}, RKey: key}))
		return a.next()
	}

	first, second := lend("one"), lend("two")
	fmt.Println(read(second).Status, string(a.buf[:3]))
	fmt.Println(read(first).Status)
	// Output:
	// success two
	// remote access error
}

// A window lends part of a region, with rights that the region's own key lacks.
func ExampleMW() {
	a, b, closeBoth := twoHosts(verbs.RC)
	defer closeBoth()

	window := must(b.pd.AllocMW(verbs.MWType1))
	key := must(b.qp.BindMW(0, 0, verbs.Bind{MW: window, MR: b.mr, Addr: b.mr.Addr(), Length: 16, Access: verbs.AccessRemoteWrite}))
	check(b.next().Err())

	for _, n := range []int{16, 17} {
		check(a.qp.PostSend(verbs.SendWR{Op: verbs.OpWrite, SGL: []verbs.SGE{a.mr.SGE(0, n)}, RemoteAddr: b.mr.Addr(), RKey: key}))
		fmt.Println(n, a.next().Status)
	}
	// Output:
	// 16 success
	// 17 remote access error
}

// One buffer serves two clients, since the server posts it again after each message.
func ExampleSRQ() {
	fabric := sim.New(nil)
	server := newHost(fabric, "10.0.0.1", verbs.RC)
	defer server.dev.Close()
	srq := must(server.pd.CreateSRQ(verbs.SRQConfig{MaxWR: 1}))

	for _, addr := range []string{"10.0.0.2", "10.0.0.3"} {
		client := newHost(fabric, addr, verbs.RC)
		qp := must(server.pd.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: server.cq, RecvCQ: server.cq, SRQ: srq, UserData: addr}))
		check(errors.Join(qp.Connect(client.qp.Endpoint(), nil), client.qp.Connect(qp.Endpoint(), nil)))

		check(srq.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{server.mr.SGE(0, 64)}}))
		check(client.qp.PostSend(inlineSend("hello")))
		wc := server.next()
		fmt.Printf("%s from %s\n", server.buf[:wc.ByteLen], wc.UserData)
		check(client.dev.Close())
	}
	// Output:
	// hello from 10.0.0.2
	// hello from 10.0.0.3
}

func ExampleEndpoint() {
	var peer verbs.Endpoint
	check(peer.UnmarshalText([]byte(" 192.0.2.1, PSN=100, QPN=0x12AB, MTU=1024\n")))
	fmt.Println(peer)
	fmt.Println(peer.UnmarshalText([]byte("192.0.2.1,qpn=1")))
	// Output:
	// 192.0.2.1:4791,qpn=0x12ab,psn=0x64,mtu=1024,reads=0,qkey=0x0
	// verbs: read endpoint "192.0.2.1,qpn=1": psn is missing
}

// Removing a device is unplugging its card.
func ExampleDeviceSet() {
	var set verbs.DeviceSet
	defer set.Close()
	dev := must(set.Add("roce0", "127.0.0.1:0", nil))
	fmt.Println(set.Lookup("roce0") == dev)

	check(set.Remove("roce0"))
	defer dev.Close()
	fmt.Println(must(dev.NextEvent(context.Background())).Type)
	_, err := dev.AllocPD(nil)
	fmt.Println(errors.Is(err, verbs.ErrRemoved))
	// Output:
	// true
	// DEVICE_FATAL
	// true
}
