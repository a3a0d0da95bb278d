package fault

import (
	"net/netip"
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
	onLoss   func(wire.Flow, *link.Packet) // may be nil

	outbound, inbound lane
	closing           bool
	sent              []link.Packet // the engine's batch, while it is filtered
	dice              dice
}

func (f *filter) Fill(now link.Instant, out *link.Batch) bool {
	more := f.Engine.Fill(now, out)
	rules := f.net.current()
	if len(rules) == 0 && f.outbound.held == 0 {
		return more
	}
	f.sent = append(f.sent, out.Packets...)
	clear(out.Packets)
	out.Packets = out.Packets[:0]
	emit := func(_ wire.Flow, p *link.Packet) { *out.Add(p.To) = *p }
	f.outbound.release(now, emit)
	for i := range f.sent {
		flow := wire.Flow{Src: f.local, Dst: f.sent[i].To}
		f.apply(now, rules, &f.outbound, flow, &f.sent[i], emit)
	}
	for f.closing && f.outbound.held > 0 {
		f.outbound.release(f.outbound.deadline(), emit)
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
		if kept := *p; kept.Damage == 0 || kept.Transcode(flow, f.counters) {
			f.Engine.Receive(now, flow.Src, []link.Packet{kept})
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

func (f *filter) apply(now link.Instant, rules []*Handle, l *lane, flow wire.Flow, p *link.Packet, emit sink) {
	fate := f.judge(now, rules, l, flow, p)
	if fate.lost || l.held >= mostHeld {
		if f.onLoss != nil {
			f.onLoss(flow, p)
		}
		return
	}
	for range 1 + fate.copies {
		l.enter(now, flow, p, fate, emit)
		p.Copy = true
	}
}

// judge shows p to each rule until one loses it.
func (f *filter) judge(now link.Instant, rules []*Handle, l *lane, flow wire.Flow, p *link.Packet) (fate fate) {
	chance := f.dice.roll(flow, &p.Packet)
	for _, h := range rules {
		roll := mix(h.salt, chance)
		if !h.acts(flow, l == &f.inbound, &p.Packet, roll) {
			continue
		}
		switch do, roll := &h.rule.Do, mix(roll, 0); do.effect {
		case drop:
			fate.lost = true
		case duplicate:
			fate.copies++
		case reorder:
			fate.behind = 1 + int(roll%3)
		case corrupt:
			p.Damage = uint32(roll>>40) + 1
		case delay:
			fate.delay += do.least + time.Duration(fraction(roll)*float64(do.most-do.least))
		case limit:
			wait, room := l.queue(now, h, p.Size())
			fate.delay, fate.lost = fate.delay+wait, !room
		case pass:
		}
		if fate.delay = min(fate.delay, longestDelay); fate.lost {
			break
		}
	}
	return fate
}
