package qp

import (
	"time"

	"github.com/goroce/goroce/internal/errs"
)

// Delivered reports whether the peer has acknowledged all that is posted, signaled or not.
func (q *QP) Delivered() bool {
	q.dev.link.Lock()
	defer q.dev.link.Unlock()
	return q.State() == RTS && !q.sq.pending()
}

// Linger watches the peer of an RC connection that is closing. While the peer has been silent for
// patience, it calls silent on a goroutine. Once the peer has acknowledged nothing for the connection's
// timeout, the QP fails, as it would not by itself while it gets RNR NAKs.
//
// It follows the program's clock, since nobody may be left to move that of a stepped fabric.
func (q *QP) Linger(patience time.Duration, silent func()) {
	const shortestPause = 50 * time.Millisecond
	q.dev.link.Lock()
	defer q.dev.link.Unlock()
	last, limit, ackedAt, heardAt := q.progress(), q.comp.silenceLimit, time.Now(), time.Now()
	var check func()
	check = func() {
		q.dev.link.Lock()
		defer q.dev.link.Run()
		if q.conn == nil {
			return
		}
		p, now := q.progress(), time.Now()
		if p.acked != last.acked {
			ackedAt = now
		}
		if p != last {
			last, heardAt = p, now
		}
		left, silence := limit-now.Sub(ackedAt), now.Sub(heardAt)
		if left <= 0 {
			q.fail(errs.Closed.Errorf("its connection is closing, and the peer has acknowledged nothing for %v", limit))
			return
		}
		if silence >= patience {
			go silent()
		}
		time.AfterFunc(min(left, max(shortestPause, silence/16)), check)
	}
	time.AfterFunc(min(limit, shortestPause), check)
}
