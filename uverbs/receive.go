//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/verbs"
)

// The provider rings no doorbell for a receive. So the protocol asks for them when a message
// finds none, with the gate held.

// The offsets in struct rxe_recv_wqe.
const recvSGEs, recvData = 28, 40

// take moves the next one from r to a queue, and reports whether there was one and
// room for it. One that is malformed gets a key that fails its message.
func (h *receiveScratch) take(r *ring, mostSGE uint32, post func(...verbs.RecvWR) error) bool {
	if r.unread() == 0 {
		return false
	}
	entry := r.peek(h.entry[:])
	sgl, err := decodeSGEs(h.sges[:0], entry[recvData:], order.Uint32(entry[recvSGEs:]), mostSGE)
	if err != nil {
		sgl = append(h.sges[:0], verbs.SGE{Length: math.MaxInt32})
	}
	if h.wr[0] = (verbs.RecvWR{ID: order.Uint64(entry), SGL: sgl}); post(h.wr[:]...) != nil {
		return false
	}
	r.advance()
	return true
}

// receiveScratch is a device's, since on the stack it would escape. The gate guards it.
type receiveScratch struct {
	entry [largestEntry]byte
	sges  [mostSGEs]verbs.SGE
	wr    [1]verbs.RecvWR
}

// refill also reports a receive that overlaps the one before it. Test programs post one buffer many
// times on purpose, and datagrams may share the place of their headers, so those are let pass.
func (q *queuePair) refill() {
	scratch := &q.ctx.dev.scratch
	var a verbs.SGE
	for before := uint64(0); scratch.take(q.receives, q.sizes.RecvSGE, q.PostRecv); before = scratch.wr[0].ID {
		var b verbs.SGE
		if sgl := scratch.wr[0].SGL; len(sgl) > 0 && q.typ != verbs.UD {
			b = sgl[len(sgl)-1]
		}
		start, end := max(a.Addr, b.Addr), min(a.Addr+uint64(a.Length), b.Addr+uint64(b.Length))
		if a.LKey == b.LKey && a.Addr != b.Addr && start < end {
			q.ctx.report("posted receives overlap: RECV %d on %v shares %d bytes with RECV %d, so one message may overwrite the other",
				scratch.wr[0].ID, q.QP, end-start, before)
		}
		a = b
	}
}

// flushReceives has a QP that has failed flush what is in its ring, and what is put there later.
func (q *queuePair) flushReceives() {
	if !q.flushing.Swap(true) {
		q.keepFlushing(0)
	} else {
		q.flushOnce()
	}
}

// flushOnce reports whether the QP has failed, and whether it had receives.
func (q *queuePair) flushOnce() (failed, found bool) {
	if q.receives == nil || q.closed || q.State() != verbs.StateError {
		return false, false
	}
	q.ctx.dev.withGate(func() {
		found = q.receives.unread() > 0
		q.refill()
	})
	return true, found
}

// keepFlushing looks ever less often, since nothing tells of a new receive.
func (q *queuePair) keepFlushing(waited time.Duration) {
	failed, found := q.flushOnce()
	if !failed {
		q.flushing.Store(false)
		return
	}
	wait := min(2*waited, time.Second)
	if found || wait == 0 {
		wait = time.Millisecond
	}
	time.AfterFunc(wait, func() { q.ctx.host.later(func() { q.keepFlushing(wait) }) })
}

// A sharedQueue leaves each receive in its ring until a message needs it, so that the ring
// alone decides the size and the limit. The gate guards both.
type sharedQueue struct {
	*verbs.SRQ
	ctx           *deviceContext
	userHandle    uint64
	ring          *ring
	maxSGE, limit uint32
}

func (c *call) createSRQ(in *srqArgs) (out srqResponse, err error) {
	const leastTaken = 1024 // receives that messages are filling at one time
	s := &sharedQueue{ctx: c.deviceContext, userHandle: in.UserHandle, maxSGE: max(in.Attr.MaxSGE, 1)}
	pd, err := lookup[*domain](c.deviceContext, in.PD, "PD")
	if err = cmp.Or(err, errs.InRange("max_sge", int(s.maxSGE), 1, "max_srq_sge", mostSGEs)); err != nil {
		return out, err
	}
	if s.ring, err = s.newRing(in.Attr.MaxWR); err != nil {
		return out, err
	}
	if s.SRQ, err = pd.CreateSRQ(verbs.SRQConfig{MaxWR: max(leastTaken, int(s.ring.mask)), MaxSGE: int(s.maxSGE)}); err != nil {
		s.ring.close()
		return out, err
	}
	c.dev.withGate(func() { s.Protocol().SetRefill(s.refill) })
	return srqResponse{Handle: c.create(s, pd), MaxWR: s.ring.mask, MaxSGE: s.maxSGE}, output(c, attrDriverOut, s.ring.info())
}

func (s *sharedQueue) newRing(capacity uint32) (*ring, error) {
	if err := srqDepth.check("max_wr", capacity, 1); err != nil {
		return nil, err
	}
	return s.ctx.file.newRing(capacity, recvData+int(s.maxSGE)*sgeSize)
}

func (s *sharedQueue) refill() {
	if !s.ctx.dev.scratch.take(s.ring, s.maxSGE, s.PostRecv) {
		return
	}
	if s.ring.consume(1); s.ring.unread() < s.limit {
		s.limit = 0
		s.ctx.async.put(s.userHandle, verbs.EventSRQLimitReached)
	}
}

func (c *call) modifySRQ(in *modifySRQArgs) (none, error) {
	const hasSize, hasLimit = 1, 2
	s, err := lookup[*sharedQueue](c.deviceContext, in.Handle, "SRQ")
	if err != nil {
		return none{}, err
	}
	next := s.ring
	if in.Mask&hasSize != 0 {
		if next, err = s.newRing(in.MaxWR); err != nil {
			return none{}, err
		}
		defer func() { next.close() }() // or the old one, once it has been replaced
		if err := c.tellRing(next); err != nil {
			return none{}, err
		}
	}
	c.dev.withGate(func() {
		switch n := s.ring.unread(); {
		case in.Mask&hasLimit != 0 && in.Limit > next.mask:
			err = failure(unix.EINVAL, "srq_limit is %d, more than the SRQ's max_wr of %d", in.Limit, next.mask)
		case next != s.ring && in.Mask&hasLimit == 0 && in.MaxWR < s.limit:
			err = failure(unix.EINVAL, "max_wr is %d, less than the SRQ's srq_limit of %d", in.MaxWR, s.limit)
		case next.mask < n:
			err = failure(unix.EINVAL, "max_wr is %d, but %d receives are posted", in.MaxWR, n)
		case next != s.ring:
			next.fill(s.ring, s.ring.next, n)
			s.ring, next = next, s.ring
		}
		if err == nil && in.Mask&hasLimit != 0 {
			s.limit = in.Limit
		}
	})
	return none{}, err
}

// tellRing serves MODIFY_SRQ, which has no response: the provider says where to store.
func (c *call) tellRing(r *ring) error {
	var addr uint64
	if err := c.input(attrDriverIn, &addr); err != nil {
		return err
	}
	c.attrs[attrDriverOut] = ioctlAttr{Length: 16, Data: addr}
	return output(c, attrDriverOut, r.info())
}

func (c *call) querySRQ(in *handleArgs) (out srqAttr, err error) {
	s, err := lookup[*sharedQueue](c.deviceContext, in.Handle, "SRQ")
	if err == nil {
		c.dev.withGate(func() { out = srqAttr{s.ring.mask, s.maxSGE, s.limit} })
	}
	return out, err
}

func (s *sharedQueue) element() uint64 { return s.userHandle }

func (s *sharedQueue) Close() error {
	err := s.SRQ.Close()
	if err == nil {
		s.ring.close()
	}
	return err
}
