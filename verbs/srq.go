package verbs

import (
	"cmp"
	"fmt"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/qp"
)

// SRQAttr is the attributes of a shared receive queue.
type SRQAttr struct {
	// MaxWR is the size of the queue. A slot is free again once its
	// completion has been polled.
	MaxWR int
	// MaxSGE is the most SGEs in a receive. Zero means 1.
	MaxSGE int
	// Limit is as for [SRQ.SetLimit].
	Limit int
}

// An SRQ is a receive queue that QPs share; see [QPConfig.SRQ]. A receive
// completes on the RecvCQ of the QP that took it. Its memory must be in the
// SRQ's PD, which need not be the QP's.
type SRQ struct {
	object object
	pd     *PD
	attr   SRQAttr
	inner  *qp.SRQ
}

// CreateSRQ returns an empty shared receive queue.
func (pd *PD) CreateSRQ(attr SRQAttr) (*SRQ, error) {
	d := pd.dev
	attr.MaxSGE = cmp.Or(attr.MaxSGE, 1)
	s := &SRQ{pd: pd, attr: attr}
	err := cmp.Or(
		inRange("MaxWR", attr.MaxWR, 1, "MaxSRQWR", d.cfg.Limits.MaxSRQWR),
		inRange("MaxSGE", attr.MaxSGE, 0, "MaxSRQSGE", d.cfg.Limits.MaxSRQSGE),
		s.checkLimit(attr.Limit),
	)
	if err == nil {
		s.inner = d.qps.NewSRQ(s, pd.id, abi.Caps{RecvWR: attr.MaxWR, RecvSGE: attr.MaxSGE}, d.raiser(Event{SRQ: s}))
		s.inner.SetLimit(attr.Limit)
		err = d.objects.add(&s.object, s, &d.objects.srqs, &pd.object)
	}
	if err != nil {
		return nil, failed("create SRQ", err)
	}
	return s, nil
}

func (s *SRQ) checkLimit(n int) error {
	if n < 0 || n > s.attr.MaxWR {
		return errs.Invalid.Errorf("the limit is %d, not between 0 and the SRQ's MaxWR of %d", n, s.attr.MaxWR)
	}
	return nil
}

// String returns the name that errors give the SRQ.
func (s *SRQ) String() string { return fmt.Sprintf("SRQ %d", s.object.serial) }

func (s *SRQ) errClosed() error { return errs.Closed.Errorf("%v is closed", s) }

// SetLimit has [EventSRQLimitReached] raised, once, when a QP takes a receive
// and leaves fewer than n. The limit is then 0, which is none.
func (s *SRQ) SetLimit(n int) error {
	err := s.checkLimit(n)
	if s.object.closed.Load() {
		err = s.errClosed()
	}
	if err == nil {
		s.inner.SetLimit(n)
	}
	return failed("set SRQ limit", err)
}

// Query returns the SRQ's attributes, with the limit as it is now.
func (s *SRQ) Query() (SRQAttr, error) {
	if s.object.closed.Load() {
		return SRQAttr{}, failed("query SRQ", s.errClosed())
	}
	attr := s.attr
	attr.Limit = s.inner.Limit()
	return attr, nil
}

// PostRecv is [QP.PostRecv] for the shared queue.
func (s *SRQ) PostRecv(wrs ...RecvWR) error {
	return recvQueueFull.postError(s.inner.Post(len(wrs), func(i int, w *abi.Recv) error {
		return s.pd.writeRecv(&wrs[i], w, "SRQ's MaxSGE")
	}))
}

// Close frees the SRQ, whose receives end without completions. It fails with
// [ErrBusy] while a QP uses it.
func (s *SRQ) Close() error { return s.pd.dev.objects.close(&s.object, nil) }

func (s *SRQ) release() { s.inner.Stop(s.errClosed()) }
