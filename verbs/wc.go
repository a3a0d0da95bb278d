package verbs

import (
	"fmt"
	"time"

	"github.com/goroce/goroce/cq"
)

// A Status is the outcome of a request, with the numbers of libibverbs. It is
// an error so that [errors.Is] can find it in a [WC.Err].
type Status = cq.Status

// The statuses. Any but success moves the QP to the error state, or if it is that
// of a send on UC or UD, to SQE.
const (
	StatusSuccess = cq.Success
	// StatusLocalLength is a message longer than its receive, a datagram
	// longer than the MTU, or an atomic whose buffer is not 8 bytes.
	StatusLocalLength = cq.LocalLength
	// StatusLocalOperation is an OpRegMR that its region does not allow, or an
	// operation that the QP's type lacks.
	StatusLocalOperation = cq.LocalOperation
	// StatusLocalProtection is an SGE that its lkey does not allow.
	StatusLocalProtection = cq.LocalProtection
	// StatusFlushed is a request that the QP's error state cut off. It may
	// have run in part or in full.
	StatusFlushed = cq.Flushed
	// StatusBind is a bind or an OpLocalInv that its keys do not allow.
	StatusBind = cq.Bind
	// StatusBadResponse is an answer that does not fit its request.
	StatusBadResponse = cq.BadResponse
	// StatusLocalAccess is a receive used by a WRITE with immediate that its
	// rkey did not allow.
	StatusLocalAccess = cq.LocalAccess
	// StatusRemoteInvalidRequest is a request that the peer's QP does not
	// allow, or one of the wrong length or alignment.
	StatusRemoteInvalidRequest = cq.RemoteInvalidRequest
	// StatusRemoteAccess is a request that its rkey does not allow.
	StatusRemoteAccess = cq.RemoteAccess
	// StatusRemoteOperation is a request that failed through the peer's own
	// fault, such as a receive with a bad lkey.
	StatusRemoteOperation = cq.RemoteOperation
	// StatusRetryExceeded is a peer that does not answer.
	StatusRetryExceeded = cq.RetryExceeded
	// StatusRNRRetryExceeded is a peer that posted no receive in time.
	StatusRNRRetryExceeded = cq.RNRRetryExceeded
)

// A Queue is one of the two work queues of a QP.
type Queue = cq.Queue

// The queues.
const (
	SendQueue = cq.SendQueue
	RecvQueue = cq.RecvQueue
)

// A WC is a work completion. ID, Status, Queue, QPN, UserData, Timestamp and Cause are
// always valid; the other fields are zero unless the request succeeded.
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
	// Timestamp is [Device.Clock] when the CQ got the completion, if it has [CQConfig.Timestamps].
	Timestamp time.Duration

	// Cause says why the request failed: which key and which check, and the
	// peer's side too if its device is in this process.
	Cause error
}

// visitor returns what fills wcs in.
func visitor(wcs []WC) cq.Visitor {
	return func(before int, run []cq.Completion) {
		to := wcs[before:][:len(run)]
		for i := range run {
			wc, e := &to[i], &run[i]
			wc.ID, wc.Status, wc.Queue, wc.Op = e.ID, e.Status, e.Source.Queue, e.Op
			wc.HasImm, wc.ByteLen, wc.Imm, wc.Invalidated = e.HasImm, e.Length, e.Imm, e.Invalidated
			wc.QPN, wc.UserData, wc.Timestamp, wc.Cause = e.Source.QPN, e.Source.UserData, e.Timestamp, e.Cause
			wc.From.AH, wc.From.Addr, wc.From.QPN, wc.From.QKey = nil, e.From, e.FromQPN, e.QKey
		}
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
