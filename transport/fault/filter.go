package fault

import (
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// A filter is a layer that applies the rules to a device's packets. The gate guards it,
// and the driver's timer serves what it holds back.
type filter struct {
	link.Layer
	net *Network

	outbound, inbound lane
	backlog           link.Backlog // for the sends that the rules have failed
	dice              dice
	closing           bool
	selected          []*Handle     // the rules for the flow in hand
	selectedFrom      *[]*Handle    // the network's rules at that time
	borrowed          []link.Packet // a copy of the batch in hand
}

func (f *filter) Fill(now link.Instant, out *link.Batch) bool {
	more := f.Engine.Fill(now, out)
	if len(f.net.current()) == 0 && f.outbound.held == 0 && f.backlog.Deadline() == link.Never {
		return more
	}
	f.backlog.Engine = f.Engine
	f.outbound.release(now)
	if now >= f.backlog.Deadline() {
		f.backlog.Retry(now)
		more = true
	}
	f.backlog.Send(now, out.Packets)
	for f.closing && f.outbound.held > 0 {
		f.outbound.release(f.outbound.deadline())
	}
	clear(out.Packets)
	out.Packets, f.outbound.passed = f.outbound.passed, out.Packets[:0]
	return more
}

// Send shows outbound packets to the rules.
func (f *filter) Send(now link.Instant, packets []link.Packet, _ bool) (int, error) {
	var path *link.Path
	for i := range packets {
		if packets[i].Path != path {
			path = packets[i].Path
			f.selectRules(path.Flow, false)
		}
		fate := f.judge(now, &f.outbound, &packets[i])
		if fate.errno != 0 && link.NoRoom(fate.errno) {
			return i, fate.errno
		} else if fate.errno != 0 {
			f.backlog.Fail(packets[i:i+1], fate.errno)
		}
		f.apply(now, fate, &f.outbound, &packets[i])
	}
	return len(packets), nil
}

// onClose sends what is held back: as the peers see it, that has left already. A device
// that has crashed takes it along.
func (f *filter) onClose() {
	f.closing = !f.Link.Down()
	if f.closing && f.outbound.held > 0 {
		f.Link.Flush()
	}
}

func (f *filter) Receive(now link.Instant, packets []link.Packet) bool {
	if len(f.net.current()) == 0 || f.Shares(packets[0].Path.Src) {
		return f.Engine.Receive(now, packets)
	}
	f.selectRules(packets[0].Path.Flow, true)
	if len(f.selected) == 0 && f.inbound.held == 0 && link.OnePath(packets) {
		return f.Engine.Receive(now, packets)
	}
	f.borrowed = append(f.borrowed[:0], packets...) // rules may damage them
	for i := range f.borrowed {
		if i > 0 && packets[i].Path != packets[i-1].Path {
			f.selectRules(packets[i].Path.Flow, true)
		}
		f.apply(now, f.judge(now, &f.inbound, &f.borrowed[i]), &f.inbound, &f.borrowed[i])
	}
	clear(f.borrowed)
	f.deliver(now)
	return true
}

// deliver gives the engine the inbound packets that have got through, as one batch.
func (f *filter) deliver(now link.Instant) {
	passed := f.inbound.passed
	good := passed[:0]
	for i := range passed {
		if p := &passed[i]; p.Damage == 0 || p.Transcode(&f.Link.Counters) {
			good = append(good, *p)
		}
	}
	if len(good) > 0 {
		f.Engine.Receive(now, good)
	}
	clear(passed)
	f.inbound.passed = passed[:0]
}

// Expire leaves the outbound lane to the Fill that follows.
func (f *filter) Expire(now link.Instant) {
	f.inbound.release(now)
	f.deliver(now)
	f.Engine.Expire(now)
}

func (f *filter) Deadline() link.Instant {
	return min(f.Engine.Deadline(), f.inbound.deadline(), f.outbound.deadline(), f.backlog.Deadline())
}

func (f *filter) apply(now link.Instant, fate fate, l *lane, p *link.Packet) {
	if fate.lost || l.held >= mostHeld {
		f.Lose(p)
		return
	}
	for range 1 + fate.copies {
		l.enter(now, p, fate)
		p.Copy = true
	}
}

// selectRules readies judge for the packets of a flow.
func (f *filter) selectRules(flow wire.Flow, foreign bool) {
	f.selected, f.selectedFrom = f.selected[:0], f.net.rules.Load()
	if f.selectedFrom == nil {
		return
	}
	for _, h := range *f.selectedFrom {
		if h.rule.Match.selectsFlow(flow, foreign) {
			f.selected = append(f.selected, h)
		}
	}
}

// judge shows p to each selected rule until one loses it.
func (f *filter) judge(now link.Instant, l *lane, p *link.Packet) (fate fate) {
	if f.net.rules.Load() != f.selectedFrom { // a Match.Func may have added or removed one
		f.selectRules(p.Path.Flow, l == &f.inbound)
	}
	if len(f.selected) == 0 {
		return fate
	}
	flow := &p.Path.Flow
	chance := f.dice.roll(flow, &p.Packet)
	for _, h := range f.selected {
		roll := mix(h.salt, chance)
		if !h.acts(flow, &p.Packet, roll) {
			continue
		}
		switch do, roll := &h.rule.Do, mix(roll, 0); do.effect {
		case drop:
			fate.lost = true
		case failSend:
			fate.lost, fate.errno = true, do.errno
		case duplicate:
			fate.copies++
		case reorder:
			fate.behind = 1 + int(roll%3)
		case corrupt:
			p.Damage = damage(roll, p.Size())
		case mark:
			marked := *p.Path
			marked.TrafficClass |= wire.ECNCongestion
			p.Path = &marked
		case delay:
			fate.delay += do.least + time.Duration(fraction(roll)*float64(do.most-do.least))
		case limit:
			wait, room := l.queue(now, h, p.Size())
			fate.delay, fate.lost = fate.delay+wait, !room
		case pass:
		}
		fate.delay = min(fate.delay, longestDelay)
		if fate.lost {
			break
		}
	}
	return fate
}
