package verbs

import (
	"fmt"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/qp"
)

// AllocMR returns a region for fast registration, with room for maxPages pages.
// It fails as [PD.RegMR] does. Its key is not valid yet. Each use of it is:
//
//	n, err := m.Map(bufs, iova, 4096)
//	next := key.Next()
//	err = qp.PostSend(
//		SendWR{Op: OpLocalInv, InvalidateKey: key},
//		SendWR{Op: OpRegMR, Reg: FastReg{MR: m, Key: next, Access: access}},
//		/* requests that use next, or tell a peer of it */)
//
// The invalidation succeeds too if the key is not valid, as at first or after a
// peer's [OpSendInv].
func (pd *PD) AllocMR(maxPages int) (*MR, error) {
	return get(pd, "allocate MR", func() (m *MR, err error) {
		d := pd.dev
		if err := errs.InRange("maxPages", maxPages, 1, "MaxFastRegPages", d.cfg.Limits.MaxFastRegPages); err != nil {
			return nil, err
		}
		if err := d.objects.admits(&d.objects.mrs, &pd.object); err != nil {
			return nil, err
		}
		m = &MR{dev: d}
		m.handle, err = d.keys.Alloc(pd.id, mr.FastReg, maxPages)
		if err != nil {
			return nil, err
		}
		return m, pd.adopt(m)
	})
}

// Map stages bufs, end to end from address iova on, as the memory of the next
// [OpRegMR] of a region from [PD.AllocMR]. That post takes a snapshot, so Map may
// be called again as soon as it returns. pageSize is a power of two from 512 up.
//
// As on a card, a page list has no gaps: each buffer but the last must end at a
// multiple of pageSize, counting in the region's addresses. Map stops after one
// that does not, or before one that would exceed the region's pages or the
// device's MaxMRSize, and returns the number of buffers staged. After an error
// nothing is staged.
func (m *MR) Map(bufs [][]byte, iova uint64, pageSize int) (n int, err error) {
	err = doOn(m, "map", func() (err error) {
		switch {
		case m.handle == nil:
			return errs.Invalid.Errorf("it is not from AllocMR")
		case m.object.closed.Load():
			return errs.Closed.Errorf("it is closed")
		}
		n, err = m.handle.Map(bufs, iova, pageSize, uint64(m.dev.cfg.Limits.MaxMRSize))
		return err
	})
	return n, err
}

// FastReg is the argument of [OpRegMR].
type FastReg struct {
	MR *MR // from [PD.AllocMR], mapped, and with no valid key
	// Key is the region's new key. Only its low byte is free to choose.
	Key    Key
	Access Access
}

// writeKeyOp checks a key operation against the keys as the requests before it
// will leave them, and has later requests expect its effect.
func (q *QP) writeKeyOp(wr *SendWR, w *qp.Send, bind mr.Kind) (err error) {
	view, by := q.protocol.View(), w.Origin(q.protocol.Num())
	w.Region = nil
	switch w.Op {
	case OpRegMR:
		m, misuse := q.own("Reg.MR", wr.Reg.MR)
		if misuse == nil && m.handle == nil {
			misuse = errs.Invalid.Errorf("Reg.MR (%v) is not from AllocMR", m)
		}
		if misuse != nil {
			return misuse
		}
		w.Region, err = m.handle.Snapshot(wr.Reg.Key, wr.Reg.Access, by)
	case OpBindMW:
		window, parent, misuse := q.bindArguments(&wr.Bind, bind)
		if misuse != nil {
			return misuse
		}
		w.Region, err = q.bound(window, parent, &wr.Bind, by)
	}
	if err != nil {
		return q.keyFault(w, w.KeyStatus(), err)
	}
	if w.Op == OpLocalInv {
		err = view.Invalidate(w.RKey, by)
	} else {
		err = view.Install(w.Region)
	}
	// If deferred, the table decides when the turn comes: others may have
	// changed the key by then.
	w.InView = err == nil
	if !w.InView && !q.defers() {
		return fmt.Errorf("%v: %w", w.Op, err)
	}
	return nil
}

// own returns the region behind a pointer in a request, if it is the device's.
func (q *QP) own(name string, m *MR) (*MR, error) {
	if m == nil || m.self == nil {
		return nil, errs.Invalid.Errorf("%s is not set", name)
	}
	return m.self, q.pd.dev.checkOwner(name, m.self.dev)
}
