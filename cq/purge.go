package cq

// Purge discards the entries that came from source, without freeing their slots in
// the work queue. They stay in the ring until a poll passes them or they outnumber
// the others, so the cost for each is constant on average.
func (r *Ring) Purge(source *Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := source.unpolled
	if n == 0 {
		return
	}
	source.unpolled, source.purged = 0, source.purged+n
	source.abandoned.Add(1)
	endWait(source)
	r.n, r.purged = r.n-n, r.purged+n
	if r.purged > r.n {
		r.compact()
	}
	r.publish()
}

// clearPurged clears c if it has been purged, and reports that. It must be given
// entries oldest first: those of a source that are purged come before its others.
func (r *Ring) clearPurged(c *Completion) bool {
	if c.Source.purged == 0 {
		return false
	}
	c.Source.purged--
	r.purged--
	c.Source, c.Cause = nil, nil
	return true
}

// compact takes the purged entries out of the ring.
func (r *Ring) compact() {
	kept := 0
	for i := range r.n + r.purged {
		c := r.at(i)
		if r.clearPurged(c) {
			continue
		}
		if kept != i {
			*r.at(kept), *c = *c, Completion{}
		}
		kept++
	}
}

// makeRoom is for a ring that is full only because of purged entries. It grows the ring
// once, by a quarter, or a queue that stays nearly full would be compacted at each push.
func (r *Ring) makeRoom() {
	if len(r.ring) == r.depth {
		r.moveTo(make([]Completion, r.depth+r.depth/4+1))
	} else {
		r.compact()
	}
}
