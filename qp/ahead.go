package qp

import (
	"encoding/binary"

	"github.com/goroce/goroce/cq"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

// Each copy to or from another process costs system calls. So a QP looks ahead over the packets that it is about
// to send or take, and makes their copies in one. That changes no state of the protocol. Each packet then goes its
// usual way and finds its copy made, or else makes it, and so meets any failure in its turn.

// lookAhead is a device's part in that.
type lookAhead struct {
	gather  mr.Gather
	scatter mr.Scatter
	// Of the batch in hand, the packets before seen have been looked at, and those of the last run before stored need no copy.
	seen, stored int
	made         []byte // the bytes to store that are in no payload
}

func (d *Device) looksAhead() bool { return d.cfg.Keys.HasSpaces() && !d.unpredicted }

// scratch returns where the payloads of a turn come from, if they cannot be borrowed.
func (d *Device) scratch(out *link.Batch) mr.Scratch {
	if d.looksAhead() {
		d.ahead.gather.Begin(out)
		return &d.ahead.gather
	}
	return out
}

// gather reads the payloads of a turn that has at most so many packets, and that budget.
func (r *requester) gather(out *link.Batch, packets, budget int) {
	q, g := r.q, &r.q.dev.ahead.gather
	g.Begin(out)
	_, i := r.current()
	for at, mtu := r.cur, q.mtu(); at != r.tail && packets > 0 && budget > 0; at, i = q.sq.after(at), 0 {
		w := q.sq.at(at)
		if w.Op > cq.OpWriteImm || w.Fault != nil || w.Fence && at != r.cur {
			break
		}
		n := min(q.packets(w.Length)-i, uint32(packets))
		if r.cost(w, i, i+n) > budget {
			n, budget = uint32(budget/link.Cost(1, int(mtu))), 0
		}
		size := w.Length - i*mtu
		if i+n < q.packets(w.Length) {
			size = n * mtu
		}
		if len(w.SGL) > 0 && !g.AddList(&q.keys, w.SGL, i*mtu, int(size)) {
			break
		}
		packets, budget = packets-int(n), budget-r.cost(w, i, i+n)
	}
	g.Load()
}

// gather reads the answers to READs from the i-th oldest record on, for a turn of at most so many packets.
func (r *responder) gather(out *link.Batch, i, packets int) {
	q, g := r.q, &r.q.dev.ahead.gather
	g.Begin(out)
	for ; i < len(r.replies.ring) && packets > 0 && q.attr.Access&mr.RemoteRead != 0; i++ {
		reply := r.replies.at(i)
		if !reply.unsent() || reply.op != wire.ReadRequest || reply.length == 0 {
			continue
		}
		addr, n := reply.rest(packets, q.mtu())
		region, err := q.keys.Remote(reply.rkey, mr.RemoteRead, addr, n)
		if err != nil || !g.Add(region, addr, int(n)) {
			break
		}
		packets -= int(reply.packets - reply.next)
	}
	g.Load()
}

// storedAhead reports whether the packet in hand has had its stores made.
func (d *Device) storedAhead() bool { return d.index < d.ahead.stored }

// storeAhead makes the stores of a run of q's packets, from that in hand on. The run ends before any
// packet that q is not sure to accept.
func (d *Device) storeAhead(q *QP) {
	a := &d.ahead
	if q == nil || len(d.groups) > 0 || d.stores.Pending() || q.observer != nil && q.observer.FailsReceives() {
		return
	}
	r := &q.resp
	f := forecast{q: q, lookAhead: a, inbound: r.inbound, receives: q.receives(), taken: r.hasTaken, acked: q.comp.acked, request: q.sq.head}
	f.next, a.made = f.receives.head, a.made[:0]
	for a.seen = d.index; a.seen < len(d.received) && f.add(&d.received[a.seen]); a.seen++ {
		a.scatter.EndPacket(d.received[a.seen].Op.Last())
	}
	a.stored = d.index + a.scatter.Store()
}

// A forecast is where a QP will stand once it has taken the packets so far.
type forecast struct {
	*lookAhead
	q *QP

	inbound
	receives *RecvQueue
	taken    bool     // the responder has the next receive
	next     position // or else it is this one
	used     int      // receives, each of which has a completion

	acked   uint64
	request position // that has that packet
}

// add reports whether the QP will accept p, and its stores can be made with the others.
func (f *forecast) add(p *link.Packet) bool {
	q := f.q
	if _, ok := q.admits(p); !ok || wire.QPN(p.DestQP) != q.num || p.PKey != wire.DefaultPKey {
		return false
	}
	switch kind := p.Op.Kind(); {
	case q.typ == UD:
		return f.addDatagram(p)
	case kind == wire.KindSend, kind == wire.KindWrite:
		// The completions of answers may take room in the same CQ.
		return f.acked == q.comp.acked && !f.mayOverrun() && f.addRequest(p)
	case kind == wire.KindReadResponse, kind == wire.KindAtomicAck:
		return !f.mayOverrun() && f.addAnswer(p)
	}
	return false
}

// receive is [responder.receive].
func (f *forecast) receive() *Recv {
	if f.taken {
		return &f.q.resp.taken
	}
	return f.receives.fetch(f.next)
}

func (f *forecast) useReceive() {
	if !f.taken {
		f.next = f.receives.after(f.next)
	}
	f.taken = false
	f.used++
}

// mayOverrun reports whether the completion of a receive so far might be lost. That fails a connected QP at once.
func (f *forecast) mayOverrun() bool {
	if f.used == 0 {
		return false
	}
	sink, ok := f.q.rq.outlet.sink.(cq.RoomySink)
	return !ok || !sink.HasRoom(f.used)
}

// keep returns a copy of b that lasts for the run.
func (f *forecast) keep(b []byte) []byte {
	f.made = append(f.made, b...) // earlier copies keep the old array
	return f.made[len(f.made)-len(b):]
}

func (f *forecast) addDatagram(p *link.Packet) bool {
	w := f.receive()
	if _, ok := f.q.takesDatagram(p, w); !ok {
		return false
	}
	f.useReceive()
	header, keys := &f.q.dev.grh, &f.receives.keys
	putIPHeader(header, p.Path, p.Size())
	return f.scatter.AddList(keys, w.SGL, 0, f.keep(header[:])) && f.scatter.AddList(keys, w.SGL, GRHSize, p.Payload)
}

func (f *forecast) addRequest(p *link.Packet) bool {
	q, need := f.q, rightFor(p)
	if p.PSN != f.expect || !f.follows(p) || q.attr.Access&need != need || !fitsMTU(p, q.mtu()) || p.Op.HasInvalidate() {
		return false
	}
	var w *Recv
	if needsReceive(p) {
		w = f.receive()
		if w == nil {
			return false
		}
	}
	if p.Op.Kind() == wire.KindSend {
		if !f.fitsReceive(p, w) || !f.scatter.AddList(&f.receives.keys, w.SGL, f.done, p.Payload) {
			return false
		}
	} else if !f.addWrite(p) {
		return false
	}
	f.pass(p)
	if w != nil && p.Op.Last() {
		f.useReceive()
	}
	return true
}

func (f *forecast) addWrite(p *link.Packet) bool {
	if !f.aim(p) || len(p.Payload) == 0 {
		return false
	}
	addr := f.addr + uint64(f.done)
	region, err := f.q.keys.Remote(f.rkey, mr.RemoteWrite, addr, f.length-f.done)
	return err == nil && f.scatter.Add(region, addr, p.Payload)
}

func (f *forecast) addAnswer(p *link.Packet) bool {
	q := f.q
	if f.acked >= q.req.high || p.PSN != q.req.psn(f.acked) || !p.Syndrome.IsACK() {
		return false
	}
	w, data := q.sq.at(f.request), p.Payload
	if !w.Op.Fetches() || w.Op.Atomic() != (p.Op == wire.AtomicAck) {
		return false
	}
	if p.Op == wire.AtomicAck {
		data = f.keep(binary.NativeEndian.AppendUint64(q.dev.word[:0], p.Original))
	}
	i := uint32(f.acked - w.first)
	if uint32(len(data)) != min(q.mtu(), w.Length-i*q.mtu()) || !f.scatter.AddList(&q.keys, w.SGL, i*q.mtu(), data) {
		return false
	}
	f.acked++
	if i+1 == w.packets {
		f.request = q.sq.after(f.request)
	}
	return true
}
