package measure

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"

	"github.com/goroce/goroce/verbs"
)

const (
	// With a spare receive, a used one can be replaced while the answer is on
	// its way.
	pingReceives = 2
	// MR.Do neither yields nor reports a failed request, so a spin on it does
	// both after this many looks: longer than a round trip on loopback.
	looksPerPause = 1024
	// As ib_send_lat and ib_write_lat do, small messages go inline, and only
	// some of those are signalled.
	largestInline   = 220
	inlinePerSignal = 16
)

// A pingPonger is either end of send_lat or write_lat.
type pingPonger struct {
	*device
	wr   verbs.SendWR
	recv verbs.RecvWR
	look func() // sets arrived by the last byte of dst

	cycles      uint64 // how often every QP has had its turn
	sending     bool   // the last message sent has a completion to come
	arrived     bool   // the next message is in dst
	usedReceive *verbs.QP
	looks       int
}

// pingPong is send_lat or write_lat.
func pingPong(e *env, op verbs.Op) Result {
	size := int(e.Spec.Size)
	n, wr := needs{src: size, dst: size, sendDepth: 1, signalled: 1}, verbs.SendWR{Op: op}
	if size <= largestInline {
		n.inline, n.sendDepth, wr.Flags = size, inlinePerSignal, verbs.SendInline
	}
	if op == verbs.OpSend {
		n.recvDepth = pingReceives
	}
	d := connectDevice(e, n)
	wr.SGL = []verbs.SGE{d.srcMR.SGE(0, size)}
	if op == verbs.OpWrite {
		wr.RemoteAddr, wr.RKey = d.peerDst.Addr, d.peerDst.RKey
	}
	p := &pingPonger{device: d, wr: wr, recv: verbs.RecvWR{SGL: d.wholeDst}}
	last := &d.dst[size-1]
	p.look = func() { p.arrived = *last != byte(p.received) }
	for _, qp := range slices.Repeat(p.qps, n.recvDepth) {
		e.record(qp.PostRecv(p.recv))
	}
	w := e.takeTurns(p.send, p.receive)
	w.verify = p.verify
	return e.measure(w)
}

// takeTurns is the work of every ping-pong, on QPs or on sockets: the client sends, and
// the server answers. receive reports whether it is this end's turn, and does not wait for long.
// Each message is stamped with its number, counted from 1 over all rounds.
func (e *env) takeTurns(send func() error, receive func() (bool, error)) work {
	out, in := cutStamp(&e.src), cutStamp(&e.dst)
	run := eachTimed(func() error {
		out.Set(e.received + 1)
		if err := send(); err != nil {
			return err
		}
		if err := e.spin(receive); err != nil {
			return err
		}
		e.received++
		return in.Check(e.received)
	})
	return work{run: run, step: func() error {
		if ok, err := receive(); !ok || err != nil {
			return err
		}
		e.received++
		if err := in.Check(e.received); err != nil {
			return err
		}
		out.Set(e.received)
		return send()
	}}
}

func (p *pingPonger) send() error {
	p.wr.Flags &^= verbs.SendSignaled
	p.sending = p.wr.Flags&verbs.SendInline == 0 || p.cycles%inlinePerSignal == inlinePerSignal-1
	if p.sending {
		p.wr.Flags |= verbs.SendSignaled
	}
	if err := p.nextQP().PostSend(p.wr); err != nil {
		return err
	}
	if p.turn == 0 {
		p.cycles++
	}
	if qp := p.usedReceive; qp != nil {
		p.usedReceive = nil
		return qp.PostRecv(p.recv)
	}
	return nil
}

// receive reports whether the next message has come and the last one sent has
// completed, so that it is this end's turn. It does not wait.
func (p *pingPonger) receive() (bool, error) {
	reap := true
	if p.wr.Op == verbs.OpWrite && !p.arrived {
		p.dstMR.Do(p.look)
		p.looks++
		if p.looks == looksPerPause {
			p.looks = 0
			runtime.Gosched()
		} else {
			reap = p.arrived && p.sending
		}
	}
	if reap {
		if err := p.reap(); err != nil {
			return false, err
		}
	}
	if !p.arrived || p.sending {
		return false, nil
	}
	// The peer sends nothing more until it has an answer, so dst is at rest.
	if p.wr.Op == verbs.OpSend {
		p.usedReceive = p.qps[p.received%uint64(len(p.qps))]
	}
	p.arrived, p.looks = false, 0
	return true, nil
}

func (p *pingPonger) reap() error {
	wcs, err := p.poll()
	for i := range wcs {
		if wcs[i].Queue == verbs.SendQueue {
			p.sending = false
			continue
		}
		p.arrived = true
		if err := checkLength(&wcs[i], p.recv.SGL[0].Length); err != nil {
			return err
		}
	}
	return err
}

func (p *pingPonger) verify(ops uint64) error {
	for p.sending { // the server's last answer, whose memory the next round refills
		if err := cmp.Or(context.Cause(p.ctx), p.reap()); err != nil {
			return err
		}
	}
	return cmp.Or(p.checkReceived(ops), p.check(ops))
}

// roundTrips returns a client's run that posts wr into the destination again and again,
// one at a time, and calls check after each.
func (d *device) roundTrips(wr verbs.SendWR, check func() error) func(*meter) error {
	wr.Flags, wr.SGL = verbs.SendSignaled, d.wholeDst
	return eachTimed(func() error {
		d.err = d.nextQP().PostSend(wr)
		d.await()
		d.try(check)
		return d.err
	})
}

func readLatency(e *env) Result {
	n := needs{dst: int(e.Spec.Size), sendDepth: 1, signalled: 1}
	if e.isServer {
		n = needs{src: int(e.Spec.Size)}
	}
	d := connectDevice(e, n)
	tail := cutStamp(&d.dst) // is checked after each READ, and the rest after the round
	var want uint64
	prepare := func(seed uint64) {
		d.refill(seed)
		for i := range tail {
			want = want<<8 | uint64(d.want.At(len(d.dst)+i))
		}
		tail.Set(^want) // for each READ, not an earlier one, to put right
	}
	run := d.roundTrips(verbs.SendWR{Op: verbs.OpRead, RemoteAddr: d.peerSrc.Addr, RKey: d.peerSrc.RKey}, func() error {
		defer tail.Set(^want)
		return tail.Check(want)
	})
	return e.measure(work{prepare: prepare, run: run})
}

// CounterSize is the size of every atomic.
const CounterSize = 8

// In atomicLatency the client adds 1 to the server's counter, which starts each round
// at the seed, so it knows what every atomic must return.
func atomicLatency(e *env) Result {
	d := connectDevice(e, needs{dst: CounterSize, sendDepth: 1, signalled: 1})
	var next uint64 // the counter, as far as this end knows
	prepare := func(seed uint64) {
		next = seed
		if !e.isServer {
			seed = ^seed // for the first atomic to put right
		}
		d.dstMR.Do(func() { binary.NativeEndian.PutUint64(d.dst, seed) })
	}
	run := d.roundTrips(verbs.SendWR{Op: verbs.OpFetchAdd, Add: 1, RemoteAddr: d.peerDst.Addr, RKey: d.peerDst.RKey}, func() error {
		if old := binary.NativeEndian.Uint64(d.dst); old != next {
			return fmt.Errorf("%w: fetch-and-add returned %#x, want %#x", errWrongData, old, next)
		}
		next++
		return nil
	})
	verify := func(ops uint64) (err error) {
		if e.isServer { // the client has checked every result
			d.dstMR.Do(func() { err = checkCount("additions", binary.NativeEndian.Uint64(d.dst)-next, ops) })
		}
		return err
	}
	return e.measure(work{prepare: prepare, run: run, verify: verify})
}
