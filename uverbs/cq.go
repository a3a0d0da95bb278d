//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/verbs"
)

// A completionQueue is the [cq.Sink] for a ring that the program polls.
type completionQueue struct {
	*verbs.CQ
	ctx        *deviceContext
	userHandle uint64
	channel    *eventPipe // or nil
	examined   bool       // by warnOfNextPoll

	mu               sync.Mutex // taken after the gate
	ring             *ring
	reserved         uint32
	armed, forAnyone bool
	overrun          error
}

const wcSize = 48

// vectors is one for each processor, as with rxe. They are all alike.
var vectors = uint32(runtime.NumCPU())

func (c *call) createCQ(in *cqArgs) (cqResponse, error) {
	q := &completionQueue{ctx: c.deviceContext, userHandle: in.UserHandle}
	if in.Vector >= vectors {
		return cqResponse{}, failure(unix.EINVAL, "comp_vector is %d, and the device has 0 to %d", in.Vector, vectors-1)
	}
	if in.Channel >= 0 {
		stat, err := c.caller.Stat(int(in.Channel))
		if q.channel = c.channels[stat.Ino]; err != nil || q.channel == nil {
			return cqResponse{}, failure(unix.EBADF, "descriptor %d is not a completion channel of this context", in.Channel)
		}
	}
	var err error
	if q.ring, err = c.newCQRing(in.Depth); err != nil {
		return cqResponse{}, err
	}
	if q.CQ, err = c.dev.CreateCQ(1, &verbs.CQConfig{Sink: q}); err != nil {
		q.ring.close()
		return cqResponse{}, err
	}
	if q.channel != nil {
		q.channel.users++
	}
	return cqResponse{c.create(q), q.ring.mask}, output(c, attrDriverOut, q.ring.info())
}

func (x *deviceContext) newCQRing(depth uint32) (*ring, error) {
	if err := cqDepth.check("cqe", depth, 1); err != nil {
		return nil, err
	}
	return x.file.newRing(depth, wcSize)
}

func (c *call) createCQExtended(in *extendedCQArgs) (extended[cqResponse], error) {
	if in.Mask != 0 || in.Flags != 0 {
		return extended[cqResponse]{}, failure(unix.EOPNOTSUPP, "this device has no timestamps, and cannot ignore an overrun")
	}
	return extend(c.createCQ(&in.Args))
}

func (c *call) resizeCQ(in *resizeArgs) (resizeResponse, error) {
	q, err := lookup[*completionQueue](c.deviceContext, in.Handle, "CQ")
	if err != nil {
		return resizeResponse{}, err
	}
	spare, err := c.newCQRing(in.Depth)
	if err != nil {
		return resizeResponse{}, err
	}
	defer func() { spare.close() }()
	q.mu.Lock()
	defer q.mu.Unlock()
	n := q.ring.unconsumed()
	if in.Depth < n+q.reserved {
		return resizeResponse{}, failure(unix.EINVAL, "cqe is %d, but %d completions are unpolled", in.Depth, n+q.reserved)
	}
	spare.fill(q.ring, q.ring.own-n, n)
	spare.own = n
	q.ring, spare = spare, q.ring
	return resizeResponse{Depth: q.ring.mask}, output(c, attrDriverOut, q.ring.info())
}

func (c *call) armCQ(in *notifyArgs) (none, error) {
	q, err := lookup[*completionQueue](c.deviceContext, in.Handle, "CQ")
	if err != nil {
		return none{}, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.armed, q.forAnyone = true, in.SolicitedOnly == 0 || q.armed && q.forAnyone
	return none{}, nil
}

func (c *call) destroyCQ(in *handleArgs) (read cqEventsRead, err error) {
	q, err := remove[*completionQueue](c.deviceContext, in.Handle)
	if err != nil {
		return read, err
	}
	c.warnOfNextPoll(q)
	read.Async = c.async.forget(q.userHandle)
	if q.channel != nil {
		read.Completion = q.channel.forget(q.userHandle)
		c.freeIfUnused(q.channel)
	}
	return read, nil
}

func (q *completionQueue) Close() error {
	if err := q.CQ.Close(); err != nil {
		return err
	}
	q.ctx.dev.files.refreshCounters()
	if q.ring.close(); q.channel != nil {
		q.channel.users--
	}
	return nil
}

func (q *completionQueue) Push(c *cq.Completion) error {
	err := q.Reserve(c)
	if err == nil {
		q.PushReserved(c)
	}
	return err
}

func (q *completionQueue) Reserve(c *cq.Completion) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.overrun == nil && q.ring.unconsumed()+q.reserved >= q.ring.mask {
		q.overrun = errs.Overrun.Errorf("CQ overrun: all %d entries were unpolled when request %d of QP %v completed; "+
			"make the CQ as deep as the queues that use it", q.ring.mask, c.ID, c.Source.QPN)
		q.ctx.async.put(q.userHandle, verbs.EventCQError)
	}
	if q.overrun == nil {
		q.reserved++
	}
	return q.overrun
}

// PushReserved frees the slots first, so that the program can post as soon as it sees c.
func (q *completionQueue) PushReserved(c *cq.Completion) {
	c.Source.UserData.(*queuePair).onCompletion(c)
	wc := encodeCompletion(c)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reserved--
	q.ring.produce(wc[:])
	if q.armed && (q.forAnyone || c.Solicited || c.Status != cq.Success) {
		if q.armed = false; q.channel != nil {
			q.channel.put(q.userHandle, 0)
		}
	}
}

// Purge leaves the completions, as rxe does: the program may be polling them.
func (*completionQueue) Purge(*cq.Source)   {}
func (*completionQueue) Abandon(*cq.Source) {}

// wcOpcodes has the values of enum ibv_wc_opcode. That of a SEND is zero.
var wcOpcodes = [...]uint32{
	cq.OpWrite: 1, cq.OpWriteImm: 1, cq.OpRead: 2, cq.OpCompareSwap: 3, cq.OpFetchAdd: 4, cq.OpBindMW: 5, cq.OpLocalInv: 6,
	cq.OpFlush: 8, cq.OpAtomicWrite: 9, cq.OpRecv: 128, cq.OpRecvWriteImm: 129,
}

// encodeCompletion returns a struct ib_uverbs_wc.
func encodeCompletion(c *cq.Completion) (wc [wcSize]byte) {
	const hasGRH, hasImm, hasInvalidated = 1, 2, 8
	var flags uint32
	if c.HasImm {
		flags = hasImm
		binary.BigEndian.PutUint32(wc[24:], c.Imm)
	} else if c.Invalidated != 0 {
		flags = hasInvalidated
		order.PutUint32(wc[24:], uint32(c.Invalidated))
	}
	if c.From.IsValid() {
		flags |= hasGRH
	}
	order.PutUint64(wc[0:], c.ID)
	order.PutUint32(wc[8:], uint32(c.Status))
	order.PutUint32(wc[12:], wcOpcodes[c.Op])
	order.PutUint32(wc[20:], c.Length)
	order.PutUint32(wc[28:], uint32(c.Source.QPN))
	order.PutUint32(wc[32:], uint32(c.FromQPN))
	order.PutUint32(wc[36:], flags)
	wc[46] = 1 // the port
	return wc
}
