package measure

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"strings"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// In the connect test many connections are made through package cm, carry messages,
// and are ended, all in one round.

const (
	mostUnanswered = 64
	// unansweredBytes of UC messages fit the pinned buffer, whatever their size.
	// Nothing else keeps them from overflowing it.
	unansweredBytes = 64 * KiB
)

// hostBuffers returns how many a host has, of one message each. Beside a window each to
// send, to receive and to be reposted, there is one for each connection: a UC message
// that has lost its end may hold a receive until the next comes.
func hostBuffers(s Spec) int { return 3*mostUnanswered + s.Conns }

// Only counters show the end of timewait, so they are read at intervals.
const settleInterval, settleLimit = 10 * time.Millisecond, 10 * time.Second

// A host is what both sides of the connect test have: a device, and a QP for
// each connection. The QPs share a CQ, a receive queue and a pool of buffers.
type host struct {
	device
	srq    *verbs.SRQ
	conns  []connection // by the number that the client gives each
	echoes bool         // messages are answered by an echo, for lack of an ACK
	window int          // the most messages that are unanswered at a time

	idleGoroutines int
	report         HostReport
}

// A connection is one side of it. The QP's UserData is the connection's number.
type connection struct {
	qp         *verbs.QP
	conn       *cm.Conn // nil if it was never made
	goroutines int      // of the process, when it was made
	next       uint32   // the least number that a message to come may have
}

// connections is the connect test.
func connections(e *env) Result {
	s := e.Spec // as it was asked for, without the buffer that a host sets
	h := openHost(e)
	if e.isServer {
		(&acceptor{host: h}).serve()
		return Result{}
	}
	return (&dialer{host: h, server: e.swap(Address{}).Listener}).measure(s)
}

// openHost makes all but the QPs. The first buffers, as many as the window, are for
// sending; the rest are posted as receives.
func openHost(e *env) *host {
	s, n := e.Spec, hostBuffers(e.Spec)
	h := &host{device: device{env: e}, window: mostUnanswered, conns: make([]connection, s.Conns)}
	if s.QPType() == verbs.UC {
		h.echoes, h.window = true, int(min(mostUnanswered, unansweredBytes/s.Size))
	}
	e.Spec.RcvBuf = DefaultRcvBuf
	h.open(needs{dst: n * int(s.Size), shared: n}) // each request has a buffer to itself
	var err error
	h.srq, err = h.pd.CreateSRQ(verbs.SRQConfig{MaxWR: n})
	h.record(err)
	for b := h.window; b < n; b++ {
		h.record(h.postRecv(uint64(b)))
	}
	return h
}

// prepare notes the goroutines that the process has without connections.
func (h *host) prepare(uint64) { h.idleGoroutines = countGoroutines() }

func (h *host) createQP(number int) (*verbs.QP, error) {
	return h.pd.CreateQP(verbs.QPConfig{
		Type: h.Spec.QPType(), SendCQ: h.cq, RecvCQ: h.cq, SRQ: h.srq,
		MaxSendWR: min(h.Spec.Iters, mostUnanswered), SignalAll: true, UserData: number,
	})
}

func (h *host) buffer(b uint64) []byte { return h.dst[int(b)*int(h.Spec.Size):][:h.Spec.Size] }

func (h *host) sge(b uint64) verbs.SGE { return h.dstMR.SGE(int(b)*int(h.Spec.Size), int(h.Spec.Size)) }

func (h *host) postRecv(b uint64) error {
	return h.srq.PostRecv(verbs.RecvWR{ID: b, SGL: []verbs.SGE{h.sge(b)}})
}

// connectionOf returns the number of the connection that carries message n.
func (h *host) connectionOf(n uint32) int { return int(n) % len(h.conns) }

// postSend sends buffer b as message n.
func (h *host) postSend(b uint64, n uint32) error {
	return h.conns[h.connectionOf(n)].qp.PostSend(verbs.SendWR{ID: b, Op: verbs.OpSendImm, Imm: n, SGL: []verbs.SGE{h.sge(b)}})
}

// take verifies and counts a message that has arrived.
func (h *host) take(wc *verbs.WC) error {
	n, on := wc.Imm, wc.UserData.(int)
	c := &h.conns[on]
	switch {
	case h.connectionOf(n) != on:
		return fmt.Errorf("%w: message %d arrived on connection %d, want %d", errWrongData, n, on, h.connectionOf(n))
	case n < c.next:
		return fmt.Errorf("%w: message %d arrived after message %d", errWrongData, n, c.next-1)
	}
	c.next = n + 1
	h.report.Received++
	if err := checkLength(wc, uint32(h.Spec.Size)); err != nil {
		return err
	}
	return pattern(n).Check(h.buffer(wc.ID))
}

// verify closes the QPs whose connections have ended, waits out timewait, and
// reports what is left then. Nothing else may be using h.
func (h *host) verify(uint64) error {
	r := &h.report
	for _, c := range h.conns {
		r.PeakGoroutines = max(r.PeakGoroutines, c.goroutines-h.idleGoroutines)
		if c.qp != nil && (c.conn == nil || c.conn.Context().Err() != nil) {
			h.record(c.qp.Close())
		}
	}
	for start := time.Now(); ; time.Sleep(settleInterval) {
		r.Counters = h.dev.Counters()
		r.Left.IDs = r.Counters["cm_ids_opened"] - r.Counters["cm_ids_closed"]
		r.Left.Goroutines = max(countGoroutines()-h.idleGoroutines, 0)
		h.record(context.Cause(h.ctx))
		if h.err != nil || r.Left == (Leftovers{}) || time.Since(start) > settleLimit {
			break
		}
	}
	maps.DeleteFunc(r.Counters, func(name string, _ uint64) bool { return !strings.HasPrefix(name, "cm_") })
	if h.loss != nil {
		r.Dropped = h.loss.Hits()
	}
	// The QPs that are open by the device's own count are its limit, less those that it
	// will still make. These stay open until the device closes.
	_, err := h.createQP(0)
	for r.Left.QPs = h.dev.Limits().MaxQP; err == nil; r.Left.QPs-- {
		_, err = h.createQP(0)
	}
	if errors.Is(err, verbs.ErrLimit) {
		return nil
	}
	return err
}

// countGoroutines stops the world, for some microseconds. runtime.NumGoroutine does
// not, and includes those that have ended while the collector frees their stacks.
func countGoroutines() int {
	n, _ := runtime.GoroutineProfile(make([]runtime.StackRecord, 1)) // too short to be filled
	return n
}

// sampleGoroutines is for use while a clock runs. It counts exactly only if there
// seem to be more than the connect test itself starts.
func (h *host) sampleGoroutines() int {
	const others = 8
	if n := runtime.NumGoroutine(); n <= h.idleGoroutines+DialWorkers+others {
		return n
	}
	return countGoroutines()
}
