package ibcm

// An EventKind is a kind of [Event].
type EventKind uint8

// The kinds. Each ID ends with exactly one of the last three.
const (
	// RequestRepeated is a second copy of a REQ that has had no MRA.
	RequestRepeated EventKind = iota
	// Replied is a REP, which is in [ID.Heard]. Answer with [ID.SendRTU] or [ID.Reject].
	Replied
	// Established is the end of the handshake, a SIDR_REP that accepts, or the answer to
	// [ID.RepeatREP].
	Established
	// Disconnected is the peer's DREQ. Answer with [ID.Disconnect].
	Disconnected
	// Interrupted says that the manager itself is ending the ID: it has stopped, or the
	// connection is stale.
	Interrupted

	Rejected // by the peer
	TimedOut // the peer is silent, or gone
	Closed
)

// An Event is a change in one ID.
type Event struct {
	Kind  EventKind
	Cause error // from Disconnected on, but for Rejected and an orderly Closed
	// Unanswered is set in the last event if a peer may still think itself connected.
	Unanswered error

	// Of Rejected.
	Reason Reason
	Data   []byte
}

// Last reports whether the ID has ended.
func (e *Event) Last() bool { return e.Kind >= Rejected }
