package qp

import "fmt"

// refusals is what the network has made of the packets for one peer. All its QPs
// and letters share that, so none of them may clear it. Each keeps a mark instead,
// from when it began to wait or last heard an answer.
type refusals struct {
	last  error
	count refusalMark
}

type refusalMark uint32

func (r *refusals) add(err error) { r.last, r.count = err, r.count+1 }

// blame adds the last refusal to cause, if there has been one since mark.
func (r *refusals) blame(cause error, mark refusalMark) error {
	if r.count == mark {
		return cause
	}
	return fmt.Errorf("%w; sending to it failed: %w", cause, r.last)
}

func (q *QP) forgetRefusals() { q.req.refused = q.peer.refusals.count }

// withRefusal adds to cause why the network has refused a packet for the peer while
// the QP waited for an answer, if it has. It needs the link's lock.
func (q *QP) withRefusal(cause error) error { return q.peer.refusals.blame(cause, q.req.refused) }

func (q managed) WithRefusal(cause error) error { return q.withRefusal(cause) }

func (l *letter) WithRefusal(cause error) error {
	if l.peer == nil {
		return cause
	}
	return l.peer.refusals.blame(cause, l.refused)
}
