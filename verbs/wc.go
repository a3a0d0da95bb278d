package verbs

import (
	"fmt"

	"github.com/goroce/goroce/internal/abi"
)

// A Status is the outcome of a request, with the numbers of libibverbs. It is
// an error so that [errors.Is] can find it in a [WC.Err].
type Status uint8

// The statuses. Any but success moves the QP to the error state, or if it is that
// of a send on UC or UD, to SQE.
const (
	StatusSuccess Status = 0
	// StatusLocalLength is a message longer than its receive, a datagram
	// longer than the MTU, or an atomic whose buffer is not 8 bytes.
	StatusLocalLength Status = 1
	// StatusLocalOperation is an OpRegMR that its region does not allow, or an
	// operation that the QP's type lacks.
	StatusLocalOperation Status = 2
	// StatusLocalProtection is an SGE that its lkey does not allow.
	StatusLocalProtection Status = 4
	// StatusFlushed is a request that the QP's error state cut off. It may
	// have run in part or in full.
	StatusFlushed Status = 5
	// StatusBind is a bind or an OpLocalInv that its keys do not allow.
	StatusBind Status = 6
	// StatusBadResponse is an answer that does not fit its request.
	StatusBadResponse Status = 7
	// StatusLocalAccess is a receive used by a WRITE with immediate that its
	// rkey did not allow.
	StatusLocalAccess Status = 8
	// StatusRemoteInvalidRequest is a request that the peer's QP does not
	// allow, or one of the wrong length or alignment.
	StatusRemoteInvalidRequest Status = 9
	// StatusRemoteAccess is a request that its rkey does not allow.
	StatusRemoteAccess Status = 10
	// StatusRemoteOperation is a request that failed through the peer's own
	// fault, such as a receive with a bad lkey.
	StatusRemoteOperation Status = 11
	// StatusRetryExceeded is a peer that does not answer.
	StatusRetryExceeded Status = 12
	// StatusRNRRetryExceeded is a peer that posted no receive in time.
	StatusRNRRetryExceeded Status = 13
)

// Error returns s in words.
func (s Status) Error() string { return abi.Status(s).String() }

// A Queue is one of the two work queues of a QP.
type Queue uint8

// The queues.
const (
	SendQueue Queue = iota + 1
	RecvQueue
)

// String returns "send" or "receive".
func (q Queue) String() string {
	switch q {
	case SendQueue:
		return "send"
	case RecvQueue:
		return "receive"
	}
	return fmt.Sprintf("Queue(%d)", uint8(q))
}

// A WC is a work completion. ID, Status, Queue, QPN, UserData and Cause are always
// valid; the other fields are zero unless the request succeeded.
type WC struct {
	ID     uint64 // of the request
	Status Status
	Queue  Queue
	// Op is the request's. For a receive it is OpRecv or OpRecvWriteImm.
	Op     Op
	HasImm bool
	// ByteLen is the length of a message received, of the WRITE behind an
	// OpRecvWriteImm, or of a READ or atomic. On UD it includes GRHSize. It is
	// zero for other requests.
	ByteLen uint32
	Imm     uint32
	// Invalidated is the key that the OpSendInv behind a receive invalidated.
	Invalidated Key
	// From is the sender of a datagram, ready to be the To of the answer.
	From Dest

	QPN      QPN // of the local QP
	UserData any // from that QP's QPConfig
	// Cause says why the request failed: which key and which check, and the
	// peer's side too if its device is in this process.
	Cause error
}

func (wc *WC) set(e *abi.Completion) {
	wc.ID, wc.Status, wc.Queue, wc.Op = e.ID, Status(e.Status), SendQueue, Op(e.Op)
	wc.HasImm, wc.ByteLen, wc.Imm = e.HasImm, e.Length, e.Imm
	wc.QPN, wc.UserData, wc.Cause = QPN(e.Source.QPN), e.Source.UserData, e.Cause
	wc.Invalidated, wc.From.AH = Key(e.Invalidated), nil
	wc.From.Addr, wc.From.QPN, wc.From.QKey = e.From, QPN(e.FromQPN), QKey(e.QKey)
	if e.Source.Receive {
		wc.Queue = RecvQueue
	}
}

// Err returns nil if the request succeeded, and otherwise an error that wraps
// its Status and its Cause.
func (wc WC) Err() error {
	if wc.Status == StatusSuccess {
		return nil
	}
	return wc.err()
}

func (wc WC) err() error {
	err := fmt.Errorf("verbs: %v request %d on QP %v: %w", wc.Queue, wc.ID, wc.QPN, wc.Status)
	if wc.Cause != nil {
		err = fmt.Errorf("%w: %w", err, wc.Cause)
	}
	return err
}
