package fault

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A filter is an engine that applies the rules to another engine's packets.
// The link's lock guards it, and the link's timer serves what it holds back.
type filter struct {
	link.Engine
	net      *Network
	local    netip.AddrPort
	counters *stats.Set

	outbound, inbound lane
	sent              []link.Packet // the engine's batch, while it is filtered
	attempts          attempts
}

func (f *filter) Fill(now link.Instant, out *link.Batch) bool {
	more := f.Engine.Fill(now, out)
	rules := f.net.current()
	if len(rules) == 0 && len(f.outbound.held) == 0 {
		return more
	}
	f.sent = append(f.sent, out.Packets...)
	clear(out.Packets)
	out.Packets = out.Packets[:0]
	emit := func(_ wire.Flow, p *link.Packet) { *out.Add(p.To) = *p }
	f.outbound.release(now, emit)
	for i := range f.sent {
		f.apply(now, rules, &f.outbound, wire.Flow{Src: f.local, Dst: f.sent[i].To}, &f.sent[i], emit)
	}
	clear(f.sent)
	f.sent = f.sent[:0]
	return more
}

func (f *filter) Receive(now link.Instant, from netip.AddrPort, packets []link.Packet) bool {
	rules := f.net.current()
	if _, member := f.net.members.Load(from); member || len(rules) == 0 {
		return f.Engine.Receive(now, from, packets)
	}
	for _, p := range packets {
		f.apply(now, rules, &f.inbound, wire.Flow{Src: from, Dst: p.To}, &p, f.admit(now))
	}
	return true
}

func (f *filter) admit(now link.Instant) sink {
	return func(flow wire.Flow, p *link.Packet) {
		if p.Damage == 0 || p.Transcode(flow, f.counters) {
			f.Engine.Receive(now, flow.Src, []link.Packet{*p})
		}
	}
}

// Expire leaves the outbound lane to the Fill that follows.
func (f *filter) Expire(now link.Instant) {
	f.inbound.release(now, f.admit(now))
	f.Engine.Expire(now)
}

func (f *filter) Deadline() link.Instant {
	return min(f.Engine.Deadline(), f.inbound.deadline(), f.outbound.deadline())
}

// A sink takes the packets that get through.
type sink func(wire.Flow, *link.Packet)

func (f *filter) apply(now link.Instant, rules []*Handle, l *lane, flow wire.Flow, p *link.Packet, emit sink) {
	effect, roll := f.judge(rules, flow, p)
	switch effect {
	case drop:
		return
	case reorder:
		l.hold(now, flow, p, 1+int(roll%3))
		return
	case duplicate:
		emit(flow, p)
	case corrupt:
		p.Damage = uint32(roll>>40) + 1
	case pass:
	}
	emit(flow, p)
	l.overtake(now, emit)
}

// judge returns what happens to p, and a random number for the details.
func (f *filter) judge(rules []*Handle, flow wire.Flow, p *link.Packet) (effect, uint64) {
	id := uint64(p.Op)<<48 | uint64(p.DestQP)<<24 | uint64(p.PSN.Uint32())
	for _, a := range [...]netip.AddrPort{flow.Src, flow.Dst} {
		ip := a.Addr().As16()
		id = mix(mix(id, binary.BigEndian.Uint64(ip[:])+uint64(a.Port())), binary.BigEndian.Uint64(ip[8:]))
	}
	fate := mix(id, uint64(f.attempts.next(id)))
	for _, h := range rules {
		if roll := mix(h.salt, fate); h.acts(flow, p.Op, roll) && h.rule.Do.effect != pass {
			return h.rule.Do.effect, mix(roll, 0)
		}
	}
	return pass, 0
}

// attempts counts how often each recent packet has been seen. It forgets the
// older half whenever the newer is full, which bounds what a peer can make it hold.
type attempts struct{ newer, older map[uint64]uint32 }

func (a *attempts) next(id uint64) uint32 {
	const generation = 1 << 15
	n, ok := a.newer[id]
	if !ok {
		n = a.older[id]
		if a.newer == nil {
			a.newer, a.older = map[uint64]uint32{}, map[uint64]uint32{}
		} else if len(a.newer) == generation {
			a.newer, a.older = a.older, a.newer
			clear(a.newer)
		}
	}
	a.newer[id] = n + 1
	return n
}

// A lane is the packets held back in one direction, oldest first.
type lane struct{ held []heldPacket }

type heldPacket struct {
	link.Packet
	flow   wire.Flow
	until  link.Instant
	behind int // packets that have yet to overtake it
}

const longestHold = time.Millisecond

func (l *lane) hold(now link.Instant, flow wire.Flow, p *link.Packet, behind int) {
	kept := *p
	kept.Payload = slices.Clone(p.Payload) // it was only borrowed
	l.held = append(l.held, heldPacket{kept, flow, now.Add(longestHold), behind})
}

func (l *lane) overtake(now link.Instant, emit sink) {
	for i := range l.held {
		l.held[i].behind--
	}
	l.release(now, emit)
}

func (l *lane) release(now link.Instant, emit sink) {
	kept := l.held[:0]
	for i := range l.held {
		if h := &l.held[i]; h.behind > 0 && h.until > now {
			kept = append(kept, *h)
		} else {
			emit(h.flow, &h.Packet)
		}
	}
	clear(l.held[len(kept):])
	l.held = kept
}

func (l *lane) deadline() link.Instant {
	if len(l.held) == 0 {
		return link.Never
	}
	return l.held[0].until
}
