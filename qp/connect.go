package qp

import (
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/mr"
)

// The attributes of a connection that a program has not chosen step by step.
const (
	MostRetries     = 7  // of a transport timeout; of RNR it means unlimited
	DefaultRNRTimer = 12 // 640 µs
	RemoteRights    = mr.RemoteWrite | mr.RemoteRead | mr.RemoteAtomic | mr.FlushGlobal

	DefaultTimeout = 30 * time.Second
	LongestTimeout = 19 * time.Hour // about what MostRetries of the greatest AckTimeout take
)

// CheckTimeout tests an option named Timeout.
func CheckTimeout(d time.Duration) error {
	if d < 0 || d > LongestTimeout {
		return errs.Invalid.Errorf("Timeout is %v, not between zero and 19 hours", d)
	}
	return nil
}

// AckTimeout returns the duration for a value of [Attr.Timeout].
func AckTimeout(code uint8) time.Duration { return 4096 * time.Nanosecond << code }

// TimeoutCode returns the least value of [Attr.Timeout] with which a message and its
// retries last for total, or else the greatest.
func TimeoutCode(total time.Duration, retries uint8) (code uint8) {
	for code = 1; code < 31 && time.Duration(retries+1)*AckTimeout(code) < total; {
		code++
	}
	return code
}

// Connect takes a QP from RESET or INIT to attr.State, or leaves it unchanged. In place
// of attr.Timeout it has silenceLimit, which is how long the peer may be silent in all.
// The QP then probes for loss after a few round trips, spends retries on timeouts alone,
// and fails early if its peer is known to be gone.
func (q *QP) Connect(attr Attr, silenceLimit time.Duration) error {
	q.lockAll()
	defer q.unlockAll()
	if q.conn != nil && q.State() <= Init && attr.State >= RTR {
		return errManaged
	}
	return q.connect(attr, silenceLimit)
}

func (q *QP) connect(attr Attr, silenceLimit time.Duration) error {
	if err := q.checkUnconnected(); err != nil {
		return err
	}
	attr.Port, attr.Timeout = 1, TimeoutCode(silenceLimit, attr.RetryCount)
	steps := make([]step, attr.State)
	for i := range steps {
		attr.State = Init + State(i)
		steps[i] = step{attr, q.typ.Needs(attr.State)}
	}
	return q.modify(silenceLimit, steps...)
}

// Needs returns the attributes that a QP of type t must be given to move up to INIT, RTR or RTS.
func (t Type) Needs(to State) Mask {
	return AttrState | transitions[transition{to - 1, to}][t].required
}

func (q *QP) checkUnconnected() error {
	if state := q.State(); q.gone == nil && state > Init {
		return errs.State.Errorf("it is in %v: move it to RESET first", state)
	}
	return q.gone
}
