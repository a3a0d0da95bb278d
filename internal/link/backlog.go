package link

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/goroce/goroce/internal/mad"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A Backlog passes an engine's packets to a sender, and keeps those for which that has no
// room. It has a queue for each flow, so that one peer's trouble holds up no other.
// The gate guards it.
type Backlog struct {
	Link   *Link
	Engine Engine
	Sender Sender

	queues   []*backlogQueue // oldest first
	byFlow   map[wire.Flow]*backlogQueue
	packets  int
	deadline Instant
}

type backlogQueue struct {
	flow             wire.Flow
	packets          []Packet
	err              error
	movedAt, retryAt Instant
}

const (
	// Further packets are lost. An engine that heeds Blocked stays well below these.
	mostPerDest, mostInAll = 8 * BatchSize, 128 * BatchSize

	shortestRetry, longestRetry = 100 * time.Microsecond, 20 * time.Millisecond

	// A full socket is sure to drain, but a queueing discipline may drop a packet every
	// time. One that has done so for longestDropping is not waited for during the next dropPause.
	longestDropping, dropPause = 250 * time.Millisecond, 2 * time.Second
)

// Send sends packets, or keeps copies of them.
func (b *Backlog) Send(now Instant, packets []Packet) {
	if b.packets == 0 && len(packets) > 0 {
		done, err := b.Sender.Send(now, packets, false)
		if err == nil {
			return
		}
		b.keep(b.Link.read(now), packets[done:][:1], err)
		packets = packets[done+1:]
	}
	b.sendBehind(now, packets)
}

// sendBehind is Send while other packets may be waiting.
func (b *Backlog) sendBehind(now Instant, packets []Packet) {
	for len(packets) > 0 {
		free := 0
		for free < len(packets) && !b.holds(packets[free].Path.Flow) {
			free++
		}
		var done int
		var err error
		if free > 0 {
			done, err = b.Sender.Send(now, packets[:free], false)
		}
		packets = packets[done:]
		if free == 0 || err != nil {
			b.keep(b.Link.read(now), packets[:1], err)
			packets = packets[1:]
		}
	}
}

func (b *Backlog) holds(flow wire.Flow) bool {
	q := b.byFlow[flow]
	return q != nil && len(q.packets) > 0
}

// keep queues one packet. err is why it has not been sent, or nil if that is because
// others are waiting.
func (b *Backlog) keep(now Instant, one []Packet, err error) {
	p := one[0]
	q := b.byFlow[p.Path.Flow]
	if q == nil {
		if b.byFlow == nil {
			b.byFlow = map[wire.Flow]*backlogQueue{}
		}
		q = &backlogQueue{flow: p.Path.Flow, err: err, retryAt: now}
		b.queues, b.byFlow[q.flow], b.deadline = append(b.queues, q), q, now
	}
	if len(q.packets) == mostPerDest || b.packets == mostInAll || len(q.packets) == 0 && q.retryAt > now && dropped(err) {
		b.Fail(one, q.err)
		return
	}
	if err := p.Detach(); err != nil {
		b.Fail(one, err)
		return
	}
	b.packets++
	q.packets = append(q.packets, p)
	if len(q.packets) == 1 {
		q.movedAt, q.retryAt, b.deadline = now, now, now
		b.wait(now, q, Blocked, err)
	}
}

func dropped(err error) bool { return errors.Is(err, syscall.ENOBUFS) }

func (b *Backlog) wait(now Instant, q *backlogQueue, kind NoticeKind, err error) {
	b.Link.Counters.Inc(stats.SendWaits)
	if dropped(err) {
		b.Link.Counters.Inc(stats.QueueDrops)
	}
	q.err = err
	b.Engine.Notify(now, Notice{Kind: kind, Flow: q.flow, Err: explain(&q.packets[0], err)})
}

// Fail counts packets that will not be sent, and tells the engine. To RC and to the
// connection manager that is a loss: they send again, and name the cause if they give up.
func (b *Backlog) Fail(packets []Packet, err error) {
	b.Link.Counters.Add(stats.SendErrors, len(packets))
	if c, _ := causeOf(err); c != nil {
		b.Link.Counters.Add(c.counter, len(packets))
	}
	b.Engine.Notify(b.Link.Now(), Notice{Kind: SendFailed, Flow: packets[0].Path.Flow, Err: explain(&packets[0], err), Probe: mad.IsProbe(&packets[0].Packet)})
}

// Deadline returns when Retry is next needed.
func (b *Backlog) Deadline() Instant {
	if len(b.queues) == 0 {
		return Never
	}
	return b.deadline
}

func (b *Backlog) hurry(now Instant) {
	for _, q := range b.queues {
		if len(q.packets) > 0 {
			q.retryAt, b.deadline = now, now
		}
	}
}

// Retry sends what is due, as far as there is room. Fill should follow it.
func (b *Backlog) Retry(now Instant) {
	if now >= b.Deadline() {
		b.retryAll(now)
	}
}

func (b *Backlog) retryAll(now Instant) {
	b.deadline = Never
	b.queues = slices.DeleteFunc(b.queues, func(q *backlogQueue) bool {
		if now >= q.retryAt && (len(q.packets) == 0 || !b.retry(now, q)) {
			delete(b.byFlow, q.flow)
			return true
		}
		b.deadline = min(b.deadline, q.retryAt)
		return false
	})
}

// retry reports whether q is still needed.
func (b *Backlog) retry(now Instant, q *backlogQueue) bool {
	n, err := b.Sender.Send(now, q.packets, true)
	q.packets, b.packets = q.packets[n:], b.packets-n
	if n > 0 || dropped(err) != dropped(q.err) {
		q.movedAt = now
	}
	if err != nil {
		b.wait(now, q, SendFailed, err)
		stalled := now.Sub(q.movedAt)
		q.retryAt = now.Add(min(max(stalled/8, shortestRetry), longestRetry))
		if !dropped(err) || stalled < longestDropping {
			return true
		}
		b.Fail(q.packets, err)
		q.packets, b.packets, q.retryAt = nil, b.packets-len(q.packets), now.Add(dropPause)
	}
	b.Engine.Notify(now, Notice{Kind: Unblocked, Flow: q.flow})
	return err != nil
}
