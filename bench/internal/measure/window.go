package measure

import "github.com/goroce/goroce/verbs"

const (
	// A stream's window is windowBytes, within these numbers of messages.
	windowBytes          = 8 * MiB
	minWindow, maxWindow = 4, 256
	// burstsPerWindow keeps three quarters of the window busy while the
	// completion of the first is handled.
	burstsPerWindow = 4
	// QPs share buffers that would together be larger than footprint.
	footprint = MiB
	// Every QP has a turn in every round, so a message on each should take a
	// fraction of one.
	passBytes = 256 * MiB
)

// FitSize halves size until a chain on each of the QPs fits a fraction of a round.
func FitSize(size Size, qps, chain int) Size {
	for size > 64 && float64(size)*float64(qps)*float64(chain) > float64(passBytes) {
		size /= 2
	}
	return size
}

// A window is how a stream divides its outstanding requests and its memory
// among the QPs. Both ends derive the same one from the spec.
//
// Requests are posted in bursts: some chains on one QP, of which only the very
// last request is signalled.
type window struct {
	size   int // bytes in a message
	chain  int // requests in a chain
	chains int // in a burst
	bursts int // outstanding on each QP
	slots  int // buffers of one message each
}

func newWindow(s Spec) window {
	messages := int(min(max(windowBytes/s.Size, minWindow), maxWindow))
	chainsPerQP := max(messages/(s.QPs*s.Chain), 1)
	bursts := min((burstsPerWindow+s.QPs-1)/s.QPs, max(chainsPerQP, 2))
	return window{
		size: int(s.Size), chain: s.Chain, chains: max(chainsPerQP/bursts, 1), bursts: bursts,
		slots: min(max(int(footprint/s.Size), 1), s.QPs),
	}
}

// burst returns the number of requests in a burst.
func (w window) burst() int { return w.chains * w.chain }

// depth returns the most requests outstanding on a QP.
func (w window) depth() int { return w.bursts * w.burst() }

// bytes returns the size of the source, and of the destination.
func (w window) bytes() int { return w.slots * w.size }

// offset returns where the messages of a QP lie in both.
func (w window) offset(qp int) int { return qp % w.slots * w.size }

// leastReceives, over all QPs, lets the receiver fall behind its device for a
// moment without the sender being told that it is not ready.
const leastReceives = 1024

// needs returns those of e's end of a stream of op.
func (w window) needs(e *env, op verbs.Op) (n needs) {
	if isSource := e.isServer == (op == verbs.OpRead); isSource {
		n.src = w.bytes()
	} else {
		n.dst = w.bytes()
	}
	if !e.isServer {
		n.sendDepth, n.signalled = w.depth(), w.bursts
	} else if op == verbs.OpSend {
		n.recvDepth = max(2*w.depth(), leastReceives/e.Spec.QPs)
	}
	return n
}
