// Package perftest plays either end of a program of the perftest suite, such as
// ib_write_bw, with one RC QP and the addresses exchanged over TCP.
//
// Perftest sends arbitrary bytes, so only statuses, lengths and counts can be
// checked, with the results of atomics and that two READs agree.
package perftest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/goroce/goroce/verbs"
)

// A Test is one of perftest's programs.
type Test struct {
	Size, Iters int // its defaults

	op      verbs.Op
	latency bool
}

// Tests has the programs by their names, less "ib_".
var Tests = map[string]Test{
	"write_bw":   {Size: 65536, Iters: 5000, op: verbs.OpWrite},
	"read_bw":    {Size: 65536, Iters: 1000, op: verbs.OpRead},
	"send_bw":    {Size: 65536, Iters: 1000, op: verbs.OpSend},
	"send_lat":   {Size: 2, Iters: 1000, op: verbs.OpSend, latency: true},
	"atomic_lat": {Size: 8, Iters: 1000, op: verbs.OpFetchAdd, latency: true},
}

// reports tells whether the client sends its figures to the server afterwards.
func (t Test) reports() bool { return t.op == verbs.OpWrite || t.op == verbs.OpRead }

// A Config is one end of a run. Size and Iters must be the same on the other.
type Config struct {
	Test
	Client bool
	MTU    verbs.MTU  // the largest to offer
	Peer   netip.Addr // that the peer's GID must be, so that no third host gets packets
	// Lap is given each round trip of the client of a latency test.
	Lap func(time.Duration)
}

// A Result is what a run came to.
type Result struct {
	MTU     verbs.MTU
	Elapsed time.Duration // of the traffic, on the client
}

// Run plays one end on dev, which must be on port 4791. The caller closes dev,
// which frees all that Run made, and conn.
func Run(ctx context.Context, conn net.Conn, dev *verbs.Device, c Config) (r Result, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })() // ends a read
	h := &handshake{conn: conn, client: c.Client}
	mtu, cycle := h.negotiate(c.MTU)
	if r.MTU = mtu; h.err != nil {
		return r, h.err
	}
	e, err := newEnd(dev, c, mtu, cycle)
	if err != nil {
		return r, err
	}
	ours := e.key().marshal()
	theirs := h.swap("addresses", ours)
	if h.err != nil {
		return r, h.err
	}
	if err := e.connect(theirs, mtu); err != nil {
		return r, err
	}
	barrier := func() { h.swap("barriers", ours) }
	barrier()
	barrier()
	if !c.reports() {
		barrier()
	}
	if h.err != nil {
		return r, h.err
	}

	start := time.Now()
	if err := e.traffic(ctx); err != nil {
		return r, err
	}
	r.Elapsed = max(time.Since(start), 1)
	if c.Client && c.op == verbs.OpRead {
		if err := e.checkRead(ctx); err != nil {
			return r, err
		}
	}

	if c.reports() {
		barrier()
		size, iters := h.swapReports(c.Size, c.Iters, float64(c.Iters)/r.Elapsed.Seconds())
		if !c.Client && (size != uint64(c.Size) || iters != uint64(c.Iters)) && h.err == nil {
			err = fmt.Errorf("the client ran %d iterations of %d bytes, but this end was given %d of %d", iters, size, c.Iters, c.Size)
		}
	}
	barrier()
	// Nobody reads the last word, so it is not waited for, and the peer may have gone.
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte("done\x00"))
	if err = cmp.Or(h.err, err); err == nil && !c.Client && c.op == verbs.OpFetchAdd {
		err = e.checkSum()
	}
	return r, err
}
