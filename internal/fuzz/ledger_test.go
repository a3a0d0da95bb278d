package fuzz

import (
	"errors"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// The model of the work queues, and its oracle.

// A ledger numbers requests, and holds those of the SRQ.
type ledger struct {
	lastID uint64
	shared []*request
}

// A request has been posted. It stays in its queue to the end of the step in which
// it finishes.
type request struct {
	id       uint64
	pd       int
	pieces   []piece
	inline   []byte
	stores   bool // a receive, a READ or an atomic
	silent   bool // success gives no completion
	finished bool
	succeed  func() // what success does to the model's keys
}

// A piece is an SGE, with the cells of its Data.
type piece struct {
	verbs.SGE
	data []cell
}

func (w *world) newRequest(pd int) *request {
	w.lastID++
	return &request{id: w.lastID, pd: pd}
}

func (r *request) sgl() (sgl []verbs.SGE) {
	for _, s := range r.pieces {
		sgl = append(sgl, s.SGE)
	}
	return sgl
}

// enter adds to queue the part of a chain that a post has taken.
func (w *world) enter(queue *[]*request, chain []*request, err error) {
	if err != nil {
		w.note("  %v", err)
		var refused *verbs.PostError
		require.ErrorAs(w.t, err, &refused)
		chain = chain[:refused.Index]
	}
	*queue = append(*queue, chain...)
}

func (w *world) takeCompletions() {
	require.NotErrorIs(w.t, w.drain(w.cq), verbs.ErrOverrun, "a CQ as deep as its queues")
	for _, q := range w.qps {
		if q.tinyCQ != nil && !q.overrun {
			q.overrun = errors.Is(w.drain(q.tinyCQ), verbs.ErrOverrun)
		}
	}
}

func (w *world) drain(cq *verbs.CQ) error {
	for {
		var wcs [8]verbs.WC
		n, err := cq.Wait(expired, wcs[:])
		if err != nil {
			return err
		}
		for _, wc := range wcs[:n] {
			w.complete(wc)
		}
	}
}

func (w *world) complete(wc verbs.WC) {
	w.note("  request %d of QP %v completes: %v", wc.ID, wc.QPN, wc.Err())
	q := wc.UserData.(*queuePair)
	queue := q.sends
	if wc.Queue == verbs.RecvQueue {
		queue = *q.receives
	}
	i := slices.IndexFunc(queue, func(r *request) bool { return r.id == wc.ID })
	if i < 0 || queue[i].finished {
		w.t.Fatalf("request %d has completed, and was not outstanding on that queue", wc.ID)
	}
	if wc.Queue == verbs.SendQueue || q.receives != &w.shared { // QPs finish an SRQ's in any order
		for _, r := range queue[:i] {
			if !r.finished && !r.silent {
				w.t.Fatalf("request %d has completed before request %d", wc.ID, r.id)
			}
			r.finished = true
		}
	}
	r := queue[i]
	r.finished = true
	if wc.Status != verbs.StatusSuccess {
		require.Error(w.t, wc.Cause, "request %d has failed without a cause", wc.ID)
		return
	}
	w.reached[wc.Op.String()]++
	if r.succeed != nil {
		r.succeed()
	}
	// Only one CQ gives the order of the changes to a key.
	if wc.Invalidated != 0 && q.tinyCQ == nil {
		w.reached["remote invalidation"]++
		w.invalidate(wc.Invalidated)
	}
}

func (w *world) forgetFinished() {
	finished := func(r *request) bool { return r.finished }
	for _, q := range w.qps {
		q.sends, *q.receives = slices.DeleteFunc(q.sends, finished), slices.DeleteFunc(*q.receives, finished)
	}
}

// checkAllCompleted follows the flushing of every QP.
func (w *world) checkAllCompleted() {
	for _, q := range w.qps {
		for _, r := range slices.Concat(q.sends, q.ownReceives) {
			if !r.silent && !q.overrun {
				w.t.Fatalf("request %d of %v has never completed", r.id, q)
			}
		}
	}
}
