package measure

import (
	"encoding/binary"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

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
