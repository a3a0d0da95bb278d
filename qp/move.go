package qp

// MoveData gives the program back the memory of its unfinished SENDs and WRITEs on an RC QP. Each
// whose list is one SGE with Data goes on from to(ID), which is as long, and may be that Data itself.
// Only the bytes that await an acknowledgement are copied there. to is called with the gate.
func (q *QP) MoveData(to func(id uint64) []byte) {
	q.dev.link.Lock()
	defer q.dev.link.Unlock()
	for p, tail := q.sq.head, q.sq.tail(); p != tail; p = q.sq.after(p) {
		w := q.sq.at(p)
		if w.Op.Answered() || len(w.SGL) != 1 || len(w.SGL[0].Data) == 0 {
			continue
		}
		acked := 0
		if p == q.sq.head && !q.req.drained() {
			acked = int(q.comp.acked-w.first) * int(q.mtu())
		}
		if from, kept := w.SGL[0].Data, to(w.ID); &kept[0] != &from[0] {
			copy(kept[acked:], from[acked:])
			w.SGL[0].Data = kept
		}
	}
	if q.observer != nil {
		q.observer.Moved()
	}
}
