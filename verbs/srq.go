package verbs

import (
	"cmp"
	"errors"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/observe"
	"github.com/goroce/goroce/qp"
)

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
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
//
// A receive that a QP has taken always completes, even if the QP is reset or closed
// before that is polled. So a server that posts each buffer again when it completes
// loses none, however its clients leave.
type SRQ struct {
	object   object
	pd       *PD
	cfg      SRQConfig
	protocol *qp.SRQ
	observer *observe.Receives // or nil
	full     fullErrors
}

// CreateSRQ returns an empty shared receive queue. It fails with [ErrInvalid] or
// [ErrLimit] for a bad size, and as [Device.AllocPD] does.
func (pd *PD) CreateSRQ(cfg SRQConfig) (*SRQ, error) {
	return get(pd, "create SRQ", func() (*SRQ, error) { return pd.createSRQ(cfg) })
}

func (pd *PD) createSRQ(cfg SRQConfig) (*SRQ, error) {
	d := pd.dev
	cfg.MaxSGE = cmp.Or(cfg.MaxSGE, 1)
	s := &SRQ{pd: pd, cfg: cfg}
	err := cmp.Or(
		errs.InRange("MaxWR", cfg.MaxWR, 1, "MaxSRQWR", d.cfg.Limits.MaxSRQWR),
		errs.InRange("MaxSGE", cfg.MaxSGE, 0, "MaxSRQSGE", d.cfg.Limits.MaxSRQSGE),
		s.checkLimit(cfg.Limit),
	)
	if err == nil {
		err = d.objects.admits(&d.objects.srqs, &pd.object)
	}
	if err != nil {
		return nil, err
	}
	s.full.describe = s.errFull
	protocol := qp.SRQConfig{Name: s, PD: pd.id, MaxWR: cfg.MaxWR, MaxSGE: cfg.MaxSGE, Raise: d.raiser(Event{SRQ: s})}
	s.observer = d.observer.ObserveSRQ(&protocol)
	s.protocol = d.protocol.NewSRQ(protocol)
	s.protocol.SetLimit(cfg.Limit)
	return s, d.objects.add(&s.object, s, &d.objects.srqs, &pd.object)
}

func (s *SRQ) checkLimit(n int) error {
	if n < 0 || n > s.cfg.MaxWR {
		return errs.Invalid.Errorf("the limit is %d, not between 0 and the SRQ's MaxWR of %d", n, s.cfg.MaxWR)
	}
	return nil
}

// String returns the name that errors give the SRQ.
func (s *SRQ) String() string { return name(s, "SRQ", func() int { return s.object.serial }) }

func (s *SRQ) device() *Device { return orZero(s).pd.Device() }

func (s *SRQ) errClosed() error { return errs.Closed.Errorf("%v is closed", s) }

// SetLimit has [EventSRQLimitReached] raised, once, when a QP takes a receive
// and leaves fewer than n. The limit is then 0, which is none.
func (s *SRQ) SetLimit(n int) error {
	return do(s, "set SRQ limit", func() error {
		if s.object.closed.Load() {
			return s.errClosed()
		}
		err := s.checkLimit(n)
		if err == nil {
			s.protocol.SetLimit(n)
		}
		return err
	})
}

// Query returns the SRQ's configuration, with defaults filled in and the limit as it is now.
func (s *SRQ) Query() (SRQConfig, error) {
	return get(s, "query SRQ", func() (SRQConfig, error) {
		if s.object.closed.Load() {
			return SRQConfig{}, s.errClosed()
		}
		return SRQConfig{MaxWR: s.cfg.MaxWR, MaxSGE: s.cfg.MaxSGE, Limit: s.protocol.Limit()}, nil
	})
}

// Len returns the number of receives that have been posted and whose completions have
// not been polled. While that is below MaxWR there is room for another.
func (s *SRQ) Len() int {
	if s.check() != nil || s.object.closed.Load() {
		return 0
	}
	return s.protocol.Len()
}

// PostRecv is [QP.PostRecv] for the shared queue.
func (s *SRQ) PostRecv(wrs ...RecvWR) error {
	if err := s.check(); err != nil {
		return &PostError{Err: err}
	}
	return s.full.postError(s.pd.postRecv(&s.protocol.RecvQueue, wrs, "SRQ's MaxSGE"))
}

// Close frees the SRQ, whose receives end without completions. It fails with
// [ErrBusy] while a QP uses it.
func (s *SRQ) Close() error {
	return do(s, "close", func() error { return s.pd.dev.objects.close(&s.object, nil) })
}

func (s *SRQ) release() { s.stop(s.errClosed()) }

func (s *SRQ) stop(cause error) {
	s.protocol.Stop(cause)
	s.observer.Stopped(errors.Is(cause, errs.Closed))
}
