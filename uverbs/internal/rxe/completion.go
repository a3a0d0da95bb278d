//go:build linux && (amd64 || arm64)

package rxe

import (
	"encoding/binary"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/uverbs/internal/abi"
	"github.com/goroce/goroce/uverbs/internal/provider"
)

const wcSize = 48

// A completionRing is the one kind that we produce for.
type completionRing struct{ *ring }

func (f *queues) NewCQ(cmd abi.Command, depth uint32) (provider.CQ, error) {
	r, err := f.newRing(depth, wcSize)
	if err != nil {
		return nil, err
	}
	return completionRing{r}, announce(cmd, r)
}

func (r completionRing) Len() uint32 { return (r.own - r.load(ringConsumer, r.own)) & r.mask }

func (r completionRing) Store(batch []cq.Completion) {
	first := r.own
	r.own = (r.own + uint32(len(batch))) & r.mask
	_ = guard.Do(func() {
		for i := range batch {
			*(*[wcSize]byte)(r.entry(first + uint32(i))) = encodeCompletion(&batch[i])
		}
		r.word(ringProducer).Store(r.own)
	})
}

func (r completionRing) Resize(cmd abi.Command, depth uint32) (provider.CQ, func(), error) {
	next, err := r.queues.NewCQ(cmd, depth)
	return next, func() {
		to, n := next.(completionRing), r.Len()
		to.fill(r.ring, r.own-n, n)
		to.own = n
	}, err
}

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
