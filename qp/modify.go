package qp

import (
	"errors"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// Modify changes the attributes that mask names, by the rules of ibv_modify_qp. After an
// error nothing has changed. Timeouts and retry counts given here are followed exactly.
func (q *QP) Modify(attr Attr, mask Mask) error {
	q.lockAll()
	defer q.unlockAll()
	if q.conn != nil && q.State() <= Init && mask&AttrState != 0 && attr.State == RTR {
		return errManaged
	}
	return q.modify(0, step{attr, mask})
}

var errManaged = errs.Busy.Errorf("the connection manager is connecting it")

// A step is one move through the state table.
type step struct {
	Attr
	mask Mask
}

// modify takes all the steps or, if one is wrong, none.
func (q *QP) modify(silenceLimit time.Duration, steps ...step) error {
	if q.gone != nil {
		return q.gone
	}
	if q.observer != nil {
		if err := q.observer.Modifying(); err != nil {
			return err
		}
	}
	state, attr := q.State(), q.attr
	for i := range steps {
		s := &steps[i]
		s.Dest = link.Canonical(s.Dest)
		if s.mask&AttrState == 0 {
			s.State = state
		}
		if err := q.checkStep(state, s, &attr); err != nil {
			return err
		}
		state = s.State
	}
	q.attr = attr
	for i := range steps {
		q.apply(&steps[i], silenceLimit)
	}
	q.updateLiveness()
	return nil
}

// checkStep tests s, and copies its values to attr.
func (q *QP) checkStep(state State, s *step, attr *Attr) error {
	switch err := checkTransition(q.typ, state, s.State, s.mask); {
	case err != nil:
		return err
	case s.mask&AttrCurState != 0 && s.CurState != state:
		return errs.State.Errorf("CurState is %v, but the QP is in %v", s.CurState, state)
	case state == SQD && s.State == SQD && !q.req.drained():
		return errs.Busy.Errorf("the send queue is still draining")
	}
	for _, a := range attributes {
		if s.mask&a.mask != 0 && a.take != nil {
			if err := a.take(q.dev, attr, &s.Attr); err != nil {
				return err
			}
		}
	}
	return nil
}

// apply does what a step means beyond the new values in q.attr.
func (q *QP) apply(s *step, silenceLimit time.Duration) {
	has := func(m Mask) bool { return s.mask&m != 0 }
	if has(AttrDest) {
		q.leavePeer()
		q.joinPeer(link.Path{Flow: q.dev.FlowTo(s.Source, s.Dest), Marking: link.NewMarking(s.TrafficClass, s.HopLimit)})
	}
	if has(AttrRecvPSN) {
		q.resp.start(wire.NewPSN(uint32(s.RecvPSN)))
	}
	if has(AttrSendPSN) {
		q.req.base = wire.NewPSN(uint32(s.SendPSN))
	}
	if has(AttrTimeout) {
		q.comp.silenceLimit, q.comp.timerSoon = silenceLimit, false
	}
	if has(AttrRetryCount | AttrRNRRetry) {
		q.comp.refillRetries()
	}
	if q.State() == SQE && s.State == RTS {
		q.flush() // what was posted in SQE is flushed, however late
	}
	if s.State != q.State() {
		q.req.notifyDrained = has(AttrNotifyDrained) && s.NotifyDrained
	}
	switch s.State {
	case Reset:
		q.reset()
	case Error:
		q.fail(errMovedToError)
	default:
		q.failure.Store(nil)
		q.setState(s.State, nil)
	}
}

var errMovedToError = errors.New("it was moved there by Modify")

func (q *QP) setState(to State, cause error) {
	if from := State(q.state.Swap(uint32(to))); q.observer != nil {
		q.observer.Modified(from, cause)
	}
}

// Query returns the QP's attributes. The PSNs are the next to send and the next expected.
func (q *QP) Query() (Attr, error) {
	q.dev.link.Lock()
	defer q.dev.link.Unlock()
	if errors.Is(q.gone, errs.Closed) {
		return Attr{}, q.gone
	}
	a := q.attr
	a.State, a.CurState = q.State(), q.State()
	a.SendPSN, a.RecvPSN = PSN(q.req.psn(q.req.high).Uint32()), PSN(q.resp.expect.Uint32())
	a.Draining = a.State == SQD && !q.req.drained()
	return a, nil
}

// QKey returns the QP's Q_Key, if it has left RESET.
func (q *QP) QKey() (qkey wire.QKey, ok bool) {
	q.sq.mu.Lock()
	defer q.sq.mu.Unlock()
	return q.attr.QKey, q.State() != Reset
}
