package cq

import (
	"context"
)

// Poll gives visit at most limit completions, driving the link if there are
// none. With backOff, a long run of empty polls yields and then naps.
func (r *Ring) Poll(limit int, backOff bool, visit Visitor) (int, error) {
	if !r.ready.IsSet() {
		r.link.Poll()
		if backOff && !r.ready.IsSet() {
			r.link.BackOff(&r.ready)
		}
		if !r.ready.IsSet() {
			return 0, nil
		}
	}
	n, err := r.take(limit, visit)
	if n > 0 {
		r.link.Found()
	}
	return n, err
}

// Wait is Poll that returns only with a completion, a failure of the queue or
// the end of ctx. Completions that are ready win over a context that is done.
func (r *Ring) Wait(ctx context.Context, limit int, visit Visitor) (int, error) {
	for spun := false; ; spun = true {
		if r.ready.IsSet() {
			if n, err := r.take(limit, visit); n > 0 || err != nil {
				return n, err
			}
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if spun {
			r.link.Sleep(ctx, &r.ready)
		} else {
			r.link.Spin(&r.ready)
		}
	}
}
