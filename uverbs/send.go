//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/verbs"
)

// The offsets in struct rxe_send_wqe.
const (
	sendOpcode, sendFlags, sendImm = 12, 16, 20
	sendUnion                      = 24
	sendLength, sendSGEs, sendData = 184, 196, 208

	sgeSize      = 16
	largestEntry = 1024
)

// operations is indexed by enum ibv_wr_opcode.
var operations = [...]verbs.Op{
	verbs.OpWrite, verbs.OpWriteImm, verbs.OpSend, verbs.OpSendImm, verbs.OpRead, verbs.OpCompareSwap, verbs.OpFetchAdd,
	verbs.OpLocalInv, verbs.OpBindMW, verbs.OpSendInv, 14: verbs.OpFlush, 15: verbs.OpAtomicWrite,
}

// takeSends posts what is new in the ring.
func (q *queuePair) takeSends() {
	n := q.sends.unread()
	if n == 0 {
		return
	}
	if state := q.State(); state < verbs.StateRTS {
		q.ctx.report("%v is in %v and has requests to send; a card would have refused them, and here they wait for RTS", q.QP, state)
		return
	}
	var entry [largestEntry]byte
	var sges [mostSGEs]verbs.SGE
	for range n {
		wr, windowType, err := q.decodeSend(q.sends.peek(entry[:]), sges[:0])
		if err == nil && windowType == verbs.MWType1 {
			_, err = q.BindMW(wr.ID, wr.Flags, wr.Bind)
		} else if err == nil {
			err = q.PostSend(wr)
		}
		if err != nil && !q.postFailure(wr.ID, err) {
			break
		}
		q.sends.advance()
		q.countUnsignaled(&wr)
	}
}

// postFailure posts a request that fails in its turn, as the program's post has returned
// already. It reports false if the program has overfilled its ring, which fails the QP.
func (q *queuePair) postFailure(id uint64, cause error) bool {
	if refused := (*verbs.PostError)(nil); errors.As(cause, &refused) {
		cause = refused.Err
	}
	p := q.Protocol()
	err := p.BeginSend()
	w := p.NextSend()
	if err == nil && w != nil {
		*w = qp.Send{ID: id, Op: verbs.OpSend, SGL: w.SGL[:0], Inline: w.Inline[:0], To: w.To, Fault: &qp.Fault{Status: verbs.StatusLocalOperation, Cause: cause}}
		err = p.AddSend(w)
	}
	if p.EndSend(err); w == nil && q.State() != verbs.StateError {
		cause = errors.New("the index of its send ring has been overwritten")
		q.ctx.report("%v has failed: %v", q.QP, cause)
		q.ctx.host.later(func() { _ = p.Fail(cause) }) // which needs the gate
	}
	return err == nil && w != nil
}

func (q *queuePair) countUnsignaled(wr *verbs.SendWR) {
	if q.unsignaled++; wr.Flags&verbs.SendSignaled != 0 || q.signalAll {
		q.unsignaled = 0
	} else if q.unsignaled == q.sizes.SendWR {
		q.ctx.report("the send queue of %v is full and can never drain: none of its %d requests is signaled", q.QP, q.unsignaled)
	}
}

// decodeSend returns a request that points into entry and sges. For a bind it also returns the
// window's type. The request has its ID even after an error.
func (q *queuePair) decodeSend(entry []byte, sges []verbs.SGE) (wr verbs.SendWR, windowType verbs.MWType, err error) {
	const knownFlags = verbs.SendFence | verbs.SendSignaled | verbs.SendSolicited | verbs.SendInline
	wr.ID, wr.Flags = order.Uint64(entry), verbs.SendFlags(order.Uint32(entry[sendFlags:]))&knownFlags
	opcode, u := order.Uint32(entry[sendOpcode:]), entry[sendUnion:]
	if opcode >= uint32(len(operations)) || operations[opcode] == 0 {
		return wr, 0, fmt.Errorf("the opcode is %d, which this device does not have", opcode)
	}
	wr.Op, wr.Imm, wr.InvalidateKey = operations[opcode], binary.BigEndian.Uint32(entry[sendImm:]), key(entry[sendImm:])
	switch {
	case wr.Op == verbs.OpBindMW:
		wr.Flags &^= verbs.SendInline
		wr.Bind, windowType, err = q.decodeBind(u)
		return wr, windowType, err
	case wr.Op == verbs.OpLocalInv:
		wr.Flags &^= verbs.SendInline
		return wr, 0, nil
	case wr.Op == verbs.OpFlush:
		wr.Flags &^= verbs.SendInline
		wr.RemoteAddr, wr.RKey = order.Uint64(u), key(u[12:])
		// The provider gives the length as that of the data, and not in the field beside the address.
		wr.Flush = verbs.Flush{Length: order.Uint32(entry[sendLength:]), Type: verbs.Access(u[16]) * verbs.AccessFlushGlobal, WholeRegion: u[17] != 0}
		return wr, 0, nil
	case wr.Op.Atomic():
		wr.RemoteAddr, wr.RKey = order.Uint64(u), key(u[24:])
		wr.Add, wr.Compare, wr.Swap = order.Uint64(u[8:]), order.Uint64(u[8:]), order.Uint64(u[16:])
	case !wr.Op.Sends():
		wr.RemoteAddr, wr.RKey = order.Uint64(u), key(u[8:])
	case q.typ == verbs.UD:
		ah, err := lookup[*addressHandle](q.ctx, handle(order.Uint32(u[12:])), "AH")
		if err != nil {
			return wr, 0, err
		}
		wr.To = verbs.Dest{AH: ah.AH, QPN: verbs.QPN(order.Uint32(u)), QKey: verbs.QKey(order.Uint32(u[4:]))}
	}

	length, count := order.Uint32(entry[sendLength:]), order.Uint32(entry[sendSGEs:])
	// The provider's newer way of posting shows inline data only by its length.
	if wr.Flags&verbs.SendInline == 0 && wr.Op != verbs.OpAtomicWrite && (count > 0 || length == 0) {
		wr.SGL, err = decodeSGEs(sges, entry[sendData:], count, q.sizes.SendSGE)
		return wr, 0, err
	}
	if length > q.sizes.Inline {
		return wr, 0, fmt.Errorf("it has %d bytes inline, and the QP's max_inline_data is %d", length, q.sizes.Inline)
	}
	wr.Flags, wr.SGL = wr.Flags|verbs.SendInline, append(sges, verbs.SGE{Data: entry[sendData:][:length]})
	return wr, 0, nil
}

func key(b []byte) verbs.Key { return verbs.Key(order.Uint32(b)) }

func (q *queuePair) decodeBind(u []byte) (verbs.Bind, verbs.MWType, error) {
	bind := verbs.Bind{Addr: order.Uint64(u), Length: order.Uint64(u[8:]), Key: key(u[24:]), Access: accessOf(order.Uint32(u[28:])) &^ (verbs.AccessLocalWrite | verbs.AccessBind)} // which cards ignore
	r, w := q.ctx.regions[indexOf(key(u[16:]))], q.ctx.windows[indexOf(key(u[20:]))]
	if w == nil || r == nil && bind.Length > 0 {
		return bind, 0, fmt.Errorf("window %v or region %v is not open on this context", key(u[20:]), key(u[16:]))
	}
	if bind.MW = w.MW; r != nil {
		bind.MR = r.MR
	}
	return bind, w.typ, nil
}

func decodeSGEs(to []verbs.SGE, b []byte, count, most uint32) ([]verbs.SGE, error) {
	if count > most {
		return nil, fmt.Errorf("it has %d SGEs, and the queue takes %d", count, most)
	}
	for ; count > 0; count, b = count-1, b[sgeSize:] {
		to = append(to, verbs.SGE{Addr: order.Uint64(b), Length: order.Uint32(b[8:]), LKey: key(b[12:])})
	}
	return to, nil
}
