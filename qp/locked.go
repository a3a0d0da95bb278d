package qp

import (
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
)

// Locked is a QP for those who hold the gate: its connection, and its observer.
type Locked struct{ q *QP }

// Locked returns the QP's methods that need the gate.
func (q *QP) Locked() Locked { return Locked{q} }

// QP returns the QP. Of its methods, those that take no lock may be called.
func (l Locked) QP() *QP { return l.q }

// Attr returns the attributes as they were set. A posting lock is enough for it.
func (l Locked) Attr() *Attr { return &l.q.attr }

// Observer returns the QP's observer, or nil. It needs no lock.
func (l Locked) Observer() Observer { return l.q.observer }

// Schedule has the next turn look at the QP's send queue.
func (l Locked) Schedule() { l.q.schedule() }

// Unfetched returns the number of requests that wait for [Observer.Starting].
func (l Locked) Unfetched() int { return l.q.sq.between(l.q.req.tail, l.q.req.posted) }

// ReleaseReplies ends the hold that [Observer.Answering] has asked for.
func (l Locked) ReleaseReplies() { l.q.resp.releaseReplies() }

// FailSend makes the oldest request with an ID fail, among those that the requester has
// seen. found is whether there is one; it is too late if that has left behind another.
func (l Locked) FailSend(id uint64, fault Fault) (found, tooLate bool) {
	q, sq := l.q, &l.q.sq
	for p := sq.head; p != q.req.tail; p = sq.after(p) {
		switch w := sq.at(p); {
		case w.ID != id:
			continue
		case p == sq.head:
			q.failRequest(fault.Status, fault.Cause)
		case sq.between(sq.head, p) < l.started():
			return true, true
		default:
			w.Fault = &fault
		}
		return true, false
	}
	return false, false
}

// started returns the number of requests that have been sent in part or in whole, and have
// not completed.
func (l Locked) started() int { return l.q.sq.between(l.q.sq.head, l.q.req.fresh) }

// A Connection is the connection manager's, and owns a QP. Its methods have the gate.
type Connection interface {
	// FirstRequest says that the peer's first request has reached a QP that is held.
	FirstRequest()
	// QPLost says that the QP has failed, or been reset or closed, and is no longer the
	// connection's. It must not call the QP.
	QPLost(cause error)
	// RepeatREP sends a UC QP's keepalive. If it is answered, call [Locked.Established].
	RepeatREP()
	// PeerSilent says that the peer of an idle QP is presumed dead. It must call [Locked.Disconnect].
	PeerSilent(cause error)
}

// Claim makes c the owner of a QP that is not connected, until Release.
func (l Locked) Claim(c Connection) error {
	if err := l.q.checkUnconnected(); err != nil {
		return err
	}
	if l.q.conn != nil {
		return errs.Busy.Errorf("the connection manager is connecting it already")
	}
	l.q.conn = c
	return nil
}

// Release undoes Claim.
func (l Locked) Release() {
	if k := l.q.liveness.keepAlive; k != nil {
		k.setTimer(link.Never)
	}
	l.q.conn, l.q.liveness.keepAlive = nil, nil
}

func (q *QP) leaveConnection(cause error) {
	if c := q.conn; c != nil {
		q.Locked().Release()
		c.QPLost(cause)
	}
}

// Connect is [QP.Connect] for the QP's connection.
func (l Locked) Connect(attr Attr, silenceLimit time.Duration) error {
	l.q.sq.mu.Lock()
	defer l.q.sq.mu.Unlock()
	l.q.rq.mu.Lock()
	defer l.q.rq.mu.Unlock()
	return l.q.connect(attr, silenceLimit)
}

// Hold has posted requests wait, unsent and without timers, until Established.
func (l Locked) Hold() { l.q.req.held = true }

// Disconnect releases the QP and moves it to ERR. The next turn flushes it.
func (l Locked) Disconnect(cause error) {
	l.Release()
	l.q.publishWithheld() // whoever learns of the end finds the messages before it
	l.q.enter(Error, cause)
	l.q.schedule()
}

// WithSendError adds to cause why a packet for the peer could not be sent while the QP
// waited for an answer, if one could not.
func (l Locked) WithSendError(cause error) error {
	return l.q.peer.sendErrors.explain(cause, l.q.comp.sendErrors)
}
