package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// Only counters show the end of timewait, so they are read at intervals.
const settleInterval, settleLimit = 10 * time.Millisecond, 10 * time.Second

// A host is what both sides of the connect test have: a device, and a QP for
// each connection. The QPs share a CQ, a receive queue and a pool of buffers.
type host struct {
	spec  spec
	dev   *verbs.Device
	pd    *verbs.PD
	cq    *verbs.CQ
	srq   *verbs.SRQ
	mem   []byte
	mr    *verbs.MR
	loss  *fault.Handle // nil without -loss
	conns []connection  // by the number that the client gives each
	wcs   [64]verbs.WC

	idleGoroutines int
	received       uint64
}

// A connection is one side of it. The QP's Context is the connection's number.
type connection struct {
	qp         *verbs.QP
	conn       *cm.Conn // nil if it was never made
	goroutines int      // of the process, when it was made
	next       uint32   // the least number that a message to come may have
}

// openHost opens a device on fabric, or on UDP if that is nil. The first buffers,
// as many as the spec's window, are for sending; the rest are posted as receives.
func openHost(s spec, fabric transport.Network) (*host, error) {
	pinned := s
	pinned.RcvBuf = pinnedBuffer
	dev, loss, err := openVerbs(pinned, fabric, verbs.Limits{MaxQP: s.Conns})
	if err != nil {
		return nil, err
	}
	h := &host{spec: s, dev: dev, loss: loss, conns: make([]connection, s.Conns)}
	if err := h.furnish(); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return h, nil
}

// buffers returns how many a host has. Beside a window each to send, to receive
// and to be reposted, there is one for each connection: a UC message that has
// lost its end may hold a receive until the next comes.
func (s spec) buffers() int { return 3*mostUnanswered + s.Conns }

func (h *host) furnish() (err error) {
	n := h.spec.buffers()
	h.mem = make([]byte, n*int(h.spec.Size))
	if h.pd, err = h.dev.AllocPD(nil); err != nil {
		return err
	}
	if h.mr, err = h.pd.RegMR(h.mem, verbs.AccessLocalWrite); err != nil {
		return err
	}
	if h.cq, err = h.dev.CreateCQ(n, nil); err != nil { // each request has a buffer to itself
		return err
	}
	h.srq, err = h.pd.CreateSRQ(verbs.SRQConfig{MaxWR: n})
	for b := h.spec.window(); b < n && err == nil; b++ {
		err = h.postRecv(uint64(b))
	}
	return err
}

func (h *host) createQP(number int) (*verbs.QP, error) {
	return h.pd.CreateQP(verbs.QPConfig{
		Type: qpTypes[h.spec.Type], SendCQ: h.cq, RecvCQ: h.cq, SRQ: h.srq,
		MaxSendWR: min(h.spec.Iters, mostUnanswered), SignalAll: true, UserData: number,
	})
}

func (h *host) buffer(b uint64) []byte { return h.mem[int(b)*int(h.spec.Size):][:h.spec.Size] }

func (h *host) sge(b uint64) verbs.SGE { return h.mr.SGE(int(b)*int(h.spec.Size), int(h.spec.Size)) }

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
	h.received++
	if err := checkLength(wc, uint32(h.spec.Size)); err != nil {
		return err
	}
	return pattern(n).check(h.buffer(wc.ID))
}

// settle closes the QPs whose connections have ended, waits out timewait, and
// reports what is left then. Nothing else may be using h.
func (h *host) settle(ctx context.Context) (r hostReport, err error) {
	for _, c := range h.conns {
		r.PeakGoroutines = max(r.PeakGoroutines, c.goroutines-h.idleGoroutines)
		if c.qp != nil && (c.conn == nil || c.conn.Context().Err() != nil) {
			if err := c.qp.Close(); err != nil {
				return r, err
			}
		}
	}
	for start := time.Now(); ; time.Sleep(settleInterval) {
		r.Counters = h.cmCounters()
		r.Left.IDs = r.Counters["cm_ids_opened"] - r.Counters["cm_ids_closed"]
		r.Left.Goroutines = max(countGoroutines()-h.idleGoroutines, 0)
		if err := context.Cause(ctx); err != nil {
			return r, err
		}
		if r.Left == (leftovers{}) || time.Since(start) > settleLimit {
			break
		}
	}
	if r.Received = h.received; h.loss != nil {
		r.Dropped = h.loss.Hits()
	}
	r.Left.QPs, err = h.openQPs()
	return r, err
}

func (h *host) cmCounters() map[string]uint64 {
	counters := map[string]uint64{}
	for name, n := range h.dev.Counters() {
		if strings.HasPrefix(name, "cm_") {
			counters[name] = n
		}
	}
	return counters
}

// openQPs returns how many QPs are open by the device's own count: its limit,
// less those that it will still make. They stay open until the device closes.
func (h *host) openQPs() (int, error) {
	for open := h.dev.Limits().MaxQP; ; open-- {
		if _, err := h.createQP(0); errors.Is(err, verbs.ErrLimit) {
			return open, nil
		} else if err != nil {
			return 0, err
		}
	}
}
