package cm

import (
	"bytes"
	"fmt"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
)

// Sentinels for errors.Is. Each also matches the errno named beside it. Bad
// arguments and closed handles give the errors of package verbs.
var (
	// ErrRejected is a rejection by the peer (ECONNREFUSED). The error is a
	// [*RejectError].
	ErrRejected error = errs.Rejected
	// ErrUnreachable is a peer that never answered (EHOSTUNREACH).
	ErrUnreachable error = errs.Unreachable
	// ErrTimeout is a peer that has fallen silent, or the deadline of a
	// context (ETIMEDOUT).
	ErrTimeout error = errs.TimedOut
	// ErrDisconnected is a connection that the peer has ended (ECONNRESET).
	ErrDisconnected error = errs.Disconnected
	// ErrPeerGone is a connection whose peer has exited or restarted without
	// disconnecting (ECONNRESET). It is verbs.ErrPeerGone.
	ErrPeerGone error = errs.PeerGone
)

// A Reason is why a peer rejects, with the numbers of InfiniBand. Its String
// method gives it in words.
type Reason = ibcm.Reason

// The reasons that goroce and Linux give.
const (
	ReasonNoQP        = ibcm.ReasonNoQP
	ReasonNoResources = ibcm.ReasonNoResources
	ReasonTimeout     = ibcm.ReasonTimeout // the peer has given up
	ReasonUnsupported = ibcm.ReasonUnsupported
	ReasonUnknownID   = ibcm.ReasonUnknownID
	ReasonNoListener  = ibcm.ReasonNoListener
	ReasonTransport   = ibcm.ReasonTransport // the listener takes another type of QP
	ReasonStale       = ibcm.ReasonStale
	ReasonGID         = ibcm.ReasonGID
	ReasonMTU         = ibcm.ReasonMTU
	ReasonConsumer    = ibcm.ReasonConsumer // the program called Reject
)

// A RejectError is a peer's rejection.
type RejectError struct {
	Reason Reason
	// Data is what the peer gave to Reject, padded with zeros as in [Params.Data].
	Data []byte
}

// Error returns the reason in words, and the data.
func (e *RejectError) Error() string {
	if e == nil {
		return "<nil>"
	}
	text := "rejected by the peer: " + e.Reason.String()
	if data := bytes.TrimRight(e.Data, "\x00"); len(data) > 0 {
		text += fmt.Sprintf(", with data %q", data)
	}
	return text
}

// Unwrap returns [ErrRejected].
func (e *RejectError) Unwrap() error { return ErrRejected }

// failed names the operation in an error.
func failed(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cm: %s: %w", fmt.Sprintf(format, args...), err)
}
