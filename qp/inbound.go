package qp

import (
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

// inbound is how far a responder has got in its peer's requests.
type inbound struct {
	expect wire.PSN

	// The SEND or WRITE in progress.
	kind   wire.Kind // zero between messages
	done   uint32    // bytes so far
	length uint32    // this and the next two are for a WRITE
	rkey   mr.Key
	addr   uint64
}

// follows reports whether p's opcode may come next.
func (m *inbound) follows(p *link.Packet) bool {
	if p.Op.First() {
		return m.kind == 0
	}
	return m.kind == p.Op.Kind()
}

func needsReceive(p *link.Packet) bool { return p.Op.Kind() == wire.KindSend || p.Op.HasImm() }

func fitsMTU(p *link.Packet, mtu uint32) bool {
	n := len(p.Payload)
	return n == int(mtu) || n < int(mtu) && p.Op.Last() && (n > 0 || p.Op.First())
}

// fitsReceive reports whether w has room for the SEND up to the end of p.
func (m *inbound) fitsReceive(p *link.Packet, w *Recv) bool {
	return uint64(m.done)+uint64(len(p.Payload)) <= min(w.SGL.Len(), MaxMessage)
}

// aim notes where the first packet of a WRITE says that it goes, and reports whether p agrees with its length.
func (m *inbound) aim(p *link.Packet) bool {
	if p.Op.First() {
		m.rkey, m.addr, m.length = mr.Key(p.RKey), p.Addr, p.Length
	}
	n, left := uint32(len(p.Payload)), m.length-m.done
	return m.length <= MaxMessage && n <= left && p.Op.Last() == (n == left)
}

// pass moves beyond a packet of a SEND or WRITE.
func (m *inbound) pass(p *link.Packet) {
	m.expect = p.PSN.Add(1)
	if p.Op.Last() {
		m.kind, m.done = 0, 0
	} else {
		m.kind, m.done = p.Op.Kind(), m.done+uint32(len(p.Payload))
	}
}
