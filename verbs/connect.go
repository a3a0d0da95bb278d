package verbs

import (
	"cmp"
	"time"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// ConnectConfig holds the options of [QP.Connect].
type ConnectConfig struct {
	// Deny is the remote rights that the QP withholds from its peer. By
	// default it grants them all, and the regions' rights decide.
	Deny Access
	// Timeout is how long the peer may be silent before a request fails with
	// [StatusRetryExceeded]. It is rounded up, to less than double. Zero
	// means 30 s.
	Timeout time.Duration
}

// Connect takes an RC or UC QP from RESET or INIT to RTS, connected to peer: the result
// of [QP.Endpoint] on the other side, which must connect too. It sends nothing
// and does not block. After an error the QP is unchanged. cfg may be nil.
//
// The QP uses the smaller of the two MTUs and of the two read depths. On RC it
// waits without limit for the peer to post a receive. It resends a lost packet after
// a few round trips, and gives up only after the timeout.
func (q *QP) Connect(peer Endpoint, cfg *ConnectConfig) error {
	if cfg == nil {
		cfg = &ConnectConfig{}
	}
	return failed("connect "+q.String(), q.inner.Modify(func(state abi.State) ([]abi.Change, error) {
		return q.planConnect(state, peer, cfg)
	}))
}

func (q *QP) planConnect(state abi.State, peer Endpoint, cfg *ConnectConfig) ([]abi.Change, error) {
	const (
		retries  = 7
		rnrTimer = 12 // 640 µs
		remote   = AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic | AccessFlushGlobal
	)
	switch {
	case q.cfg.Type == UD:
		return nil, errs.Invalid.Errorf("a UD QP has no connection: call Ready, and name the peer in each request's To")
	case cfg.Timeout < 0, cfg.Timeout > (retries+1)*abi.AckTimeout(31):
		return nil, errs.Invalid.Errorf("Timeout is %v, not between zero and 19 hours", cfg.Timeout)
	case cfg.Deny&^remote != 0:
		return nil, errs.Invalid.Errorf("Deny has %v, which is not a remote right", cfg.Deny&^remote)
	case peer.ReadDepth < 0:
		return nil, errs.Invalid.Errorf("the peer's ReadDepth is negative (%d)", peer.ReadDepth)
	}
	self := q.endpoint()
	mtu := cmp.Or(peer.MTU, self.MTU)
	if err := abi.CheckMTU(int(mtu), wire.MaxPayload); err != nil {
		return nil, err
	}
	attr := QPAttr{
		Access: remote &^ cfg.Deny,
		Dest:   peer.Addr, DestQPN: peer.QPN, PathMTU: min(mtu, self.MTU), RecvPSN: peer.PSN, SendPSN: self.PSN,
		Timeout: 1, RetryCount: retries, RNRRetry: 7, MinRNRTimer: rnrTimer,
		MaxReadAtomic: min(self.ReadDepth, cmp.Or(peer.ReadDepth, 1)), MaxDestReadAtomic: self.ReadDepth,
	}
	for (retries+1)*abi.AckTimeout(attr.Timeout) < cmp.Or(cfg.Timeout, 30*time.Second) {
		attr.Timeout++
	}
	toRTR, toRTS := AttrDest|AttrDestQPN|AttrPathMTU|AttrRecvPSN, AttrSendPSN
	if q.cfg.Type == RC {
		toRTR |= AttrMaxDestReadAtomic | AttrMinRNRTimer
		toRTS |= AttrTimeout | AttrRetryCount | AttrRNRRetry | AttrMaxReadAtomic
	}
	return planWalk(state, attr, AttrAccess, toRTR, toRTS)
}

// planWalk returns the steps to RTS, given what each needs besides the port.
func planWalk(from abi.State, attr QPAttr, toInit, toRTR, toRTS AttrMask) (steps []abi.Change, err error) {
	if from > abi.Init {
		return nil, errs.State.Errorf("it is in %v: move it to RESET first", from)
	}
	attr.State, attr.Port = StateReset, 1
	for _, mask := range []AttrMask{AttrPKeyIndex | AttrPort | toInit, toRTR, toRTS} {
		attr.State++
		steps = append(steps, abi.Change{Attr: attr.internal(), Mask: abi.Mask(AttrState | mask), Patient: true})
	}
	return steps, nil
}

// Ready takes a UD QP from RESET or INIT to RTS, with the Q_Key of its
// [QP.Endpoint].
func (q *QP) Ready() error {
	self := q.Endpoint()
	return failed("ready "+q.String(), q.inner.Modify(func(state abi.State) ([]abi.Change, error) {
		if q.cfg.Type != UD {
			return nil, errs.Invalid.Errorf("it is %v: call Connect", q.cfg.Type)
		}
		return planWalk(state, QPAttr{QKey: self.QKey, SendPSN: self.PSN}, AttrQKey, 0, AttrSendPSN)
	}))
}
