package verbs

import (
	"fmt"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/mr"
)

// An Op is an operation. Zero is none, so a forgotten Op is an error.
type Op uint8

// The operations.
const (
	// OpSend puts the SGL's bytes in the peer's oldest receive.
	OpSend = Op(abi.OpSend)
	// OpSendImm is OpSend that also gives that receive Imm.
	OpSendImm = Op(abi.OpSendImm)
	// OpWrite puts the SGL's bytes at RemoteAddr, unnoticed by the peer.
	OpWrite = Op(abi.OpWrite)
	// OpWriteImm is OpWrite that then completes a receive with Imm.
	OpWriteImm = Op(abi.OpWriteImm)
	// OpRead fills the SGL from RemoteAddr.
	OpRead = Op(abi.OpRead)
	// OpFetchAdd adds Add to the integer at RemoteAddr, a multiple of 8, and
	// puts the old value in the SGL's 8 bytes. Both are in native byte order.
	OpFetchAdd = Op(abi.OpFetchAdd)
	// OpCompareSwap is OpFetchAdd that stores Swap if the integer is Compare.
	OpCompareSwap = Op(abi.OpCompareSwap)

	// OpRecv is the completion of a receive that took a SEND.
	OpRecv = Op(abi.OpRecv)
	// OpRecvWriteImm is the completion of a receive that took the immediate
	// value of a WRITE. Its own buffer is untouched.
	OpRecvWriteImm = Op(abi.OpRecvWriteImm)
)

// String returns op's name, such as "WRITE_WITH_IMM".
func (op Op) String() string { return abi.Op(op).String() }

// SendFlags are the options of a request, with the values of libibverbs.
type SendFlags uint8

// The flags.
const (
	// SendFence holds the request until the READs and atomics before it have
	// completed. Without it, they may see what it writes.
	SendFence SendFlags = 1 << iota
	// SendSignaled asks for a completion on success. A failure always has one.
	SendSignaled
	// SendSolicited sets the solicited bit on a message that takes a receive.
	SendSolicited
	// SendInline copies the bytes of a SEND or WRITE during the post, so that
	// the memory may be reused at once and need not be registered.
	SendInline

	allSendFlags = SendFence | SendSignaled | SendSolicited | SendInline
)

// A SendWR is a request for a send queue. Op says which fields count.
type SendWR struct {
	ID    uint64 // comes back in the completion
	Op    Op
	Flags SendFlags
	// Imm is in host order; on the wire it is big-endian.
	Imm uint32
	// SGL is the local memory, up to 2 GiB in all. It may be empty.
	SGL []SGE

	RemoteAddr uint64
	RKey       Key

	Add, Compare, Swap uint64
}

// A RecvWR is a request for a receive queue: room for one message.
type RecvWR struct {
	ID  uint64 // comes back in the completion
	SGL []SGE
}

// PostSend posts a chain of requests to a QP in RTS or later. It never waits
// for the peer, and keeps neither wrs nor their SGLs. The memory that they name
// is the device's until they complete; a request without a completion of its
// own has completed once a later one has.
//
// Local keys are checked here, without a lock, unless [Config.DeferKeyErrors]
// is set, and again when the bytes move. An error is a [*PostError].
func (q *QP) PostSend(wrs ...SendWR) error {
	return sendQueueFull.postError(q.inner.PostSend(len(wrs), func(i int, w *abi.Send) error {
		return q.writeSend(&wrs[i], w)
	}))
}

func (q *QP) writeSend(wr *SendWR, w *abi.Send) error {
	op, inline := abi.Op(wr.Op), wr.Flags&SendInline != 0
	switch {
	case op == 0:
		return errs.Invalid.Errorf("Op is not set")
	case op >= abi.OpRecv:
		return errs.Invalid.Errorf("Op is %v, which a send queue does not take", op)
	case wr.Flags&^allSendFlags != 0:
		return errs.Invalid.Errorf("Flags has unknown bits %#x", uint8(wr.Flags&^allSendFlags))
	case inline && op.Fetches():
		return errs.Invalid.Errorf("SendInline is for SEND and WRITE, not %v", op)
	}
	w.ID, w.Op, w.Imm, w.RemoteAddr, w.RKey = wr.ID, op, wr.Imm, wr.RemoteAddr, mr.Key(wr.RKey)
	w.Signaled = wr.Flags&SendSignaled != 0 || q.cfg.SignalAll
	w.Fence, w.Solicited = wr.Flags&SendFence != 0, wr.Flags&SendSolicited != 0
	w.Swap, w.Compare = wr.Swap, wr.Compare
	if op == abi.OpFetchAdd {
		w.Swap, w.Compare = wr.Add, 0
	}
	w.SGL, w.Inline, w.Fault = w.SGL[:0], w.Inline[:0], nil
	if len(wr.SGL) > cap(w.SGL) {
		return errTooManySGEs(len(wr.SGL), "MaxSendSGE", cap(w.SGL))
	}
	if inline {
		return q.writeInline(wr.SGL, w)
	}

	length, err := writeSGL(wr.SGL, &w.SGL)
	switch {
	case err != nil:
		return err
	case !q.pd.dev.cfg.DeferKeyErrors:
		if err := q.checkKeys(wr.SGL, op); err != nil {
			return err
		}
	}
	if length > abi.MaxMessage {
		return errs.Limit.Errorf("the SGL has %d bytes, more than the port's MaxMessage of %d", length, uint32(abi.MaxMessage))
	}
	w.Length = uint32(length)
	if op.Atomic() && length != 8 {
		w.Fault = &abi.Fault{Status: abi.LocalLength, Cause: errs.Invalid.Errorf("its SGL has %d bytes, not 8", length)}
	}
	return nil
}

func errTooManySGEs(n int, limit string, most int) error {
	return errs.Limit.Errorf("the SGL has %d SGEs, more than the QP's %s of %d", n, limit, most)
}

// writeSGL copies the SGEs that are not empty, and returns their total length.
func writeSGL(sgl []SGE, dst *[]abi.SGE) (length uint64, err error) {
	for i := range sgl {
		s := &sgl[i]
		if len(s.Data) > 0 {
			return 0, errs.Invalid.Errorf("SGE %d has Data, which needs SendInline: register the memory instead", i)
		}
		if s.Length > 0 {
			*dst = append(*dst, abi.SGE{Addr: s.Addr, Length: s.Length, Key: mr.Key(s.LKey)})
			length += uint64(s.Length)
		}
	}
	return length, nil
}

func (q *QP) checkKeys(sgl []SGE, op abi.Op) error {
	var need mr.Access
	if op.Fetches() {
		need = mr.LocalWrite
	}
	for i := range sgl {
		if s := &sgl[i]; s.Length > 0 {
			if _, err := q.pd.dev.keys.Check(mr.Key(s.LKey), q.pd.id, need, s.Addr, s.Length); err != nil {
				return fmt.Errorf("%v, SGE %d: %w", op, i, err)
			}
		}
	}
	return nil
}

// writeInline copies a message into its queue entry. A card ignores the lkeys
// here, but our addresses mean nothing without them.
func (q *QP) writeInline(sgl []SGE, w *abi.Send) error {
	for i := range sgl {
		s := &sgl[i]
		if len(s.Data) > 0 && (s.Addr != 0 || s.Length != 0 || s.LKey != 0) {
			return errs.Invalid.Errorf("SGE %d has both Data and an address, length or key", i)
		}
		done := len(w.Inline)
		if end := uint64(done) + uint64(len(s.Data)) + uint64(s.Length); end > uint64(cap(w.Inline)) {
			return errs.Limit.Errorf("the SGL has at least %d bytes, more than the QP's MaxInline of %d", end, cap(w.Inline))
		}
		if s.Length == 0 {
			w.Inline = append(w.Inline, s.Data...)
			continue
		}
		w.Inline = w.Inline[:done+int(s.Length)]
		if err := q.pd.dev.keys.Read(w.Inline[done:], mr.Key(s.LKey), q.pd.id, s.Addr); err != nil {
			err = fmt.Errorf("inline SGE %d (use Data for memory that is not registered): %w", i, err)
			if !q.pd.dev.cfg.DeferKeyErrors {
				return err
			}
			w.Fault = &abi.Fault{Status: abi.LocalProtection, Cause: err}
		}
	}
	w.Length = uint32(len(w.Inline))
	return nil
}

// PostRecv posts a chain of receives to a QP in INIT or later. It keeps neither
// wrs nor their SGLs. The memory that they name is the device's until they
// complete. Keys are not checked here: a bad one fails the receive when a
// message reaches it. An error is a [*PostError].
func (q *QP) PostRecv(wrs ...RecvWR) error {
	return recvQueueFull.postError(q.inner.PostRecv(len(wrs), func(i int, w *abi.Recv) error {
		wr := &wrs[i]
		if len(wr.SGL) > cap(w.SGL) {
			return errTooManySGEs(len(wr.SGL), "MaxRecvSGE", cap(w.SGL))
		}
		w.ID, w.SGL = wr.ID, w.SGL[:0]
		_, err := writeSGL(wr.SGL, &w.SGL)
		return err
	}))
}
