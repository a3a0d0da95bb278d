package sim

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// An egress is the port that sends on one direction of a link, with its queues. Its priorities take
// turns, a packet each.
type egress struct {
	net     *topology
	reverse *egress
	sender  *host // or nil, if this is a switch's port
	far     node
	delay   time.Duration
	perByte float64 // nanoseconds
	limit   int
	id      uint64 // a hash of its ends and the seed
	chance  rand.PCG

	// inbox is the frames on their way here: for a switch's port to queue, or for a host to take.
	inbox agenda[*frame]
	dueAt link.Instant // in the schedule

	waiting, paused prioritySet
	last            wire.Priority
	// The last bit of the last frame leaves so many nanoseconds before freeAt, less than one.
	freeAt link.Instant
	early  float64

	queues [wire.Priorities]frameQueue
	queued [wire.Priorities]int
	pfc

	stats PortStats
}

// A node is a switch or a host.
type node interface {
	// route passes a frame that will arrive then to the egress that it is for.
	route(at link.Instant, f *frame, over *egress)
	String() string
}

type prioritySet uint8

func setOf(p wire.Priority) prioritySet { return 1 << p }

// join returns the direction of a new link that leads from a to b.
func (t *topology) join(a, b node, l Link) *egress {
	oneWay := func(from, to node) *egress {
		hash := fnv.New64a()
		fmt.Fprint(hash, t.seed, from, to)
		return &egress{
			id: hash.Sum64(), chance: *rand.NewPCG(t.seed, hash.Sum64()),
			net: t, far: to, delay: l.Delay, perByte: 8e9 / float64(l.Rate), limit: l.queue(), dueAt: link.Never,
			stats: PortStats{From: from.String(), To: to.String()},
		}
	}
	there, back := oneWay(a, b), oneWay(b, a)
	there.reverse, back.reverse = back, there
	return there
}

// expect has f arrive at that time. Frames that come at once over different links take an order that favors none.
func (e *egress) expect(at link.Instant, f *frame, over *egress) {
	f.came = over
	const goldenRatio = 0x9e3779b97f4a7c15
	tie := (over.id ^ uint64(at)) * goldenRatio
	e.inbox.push(at, tie>>40<<40|over.stats.Packets, f)
	if at < e.dueAt {
		e.net.file(e)
	}
}

// next returns the time of e's next event, which step runs.
func (e *egress) next() link.Instant {
	at := e.inbox.next()
	if e.waiting&^e.paused != 0 {
		at = min(at, e.freeAt)
	}
	if e.waiting&e.paused != 0 {
		at = min(at, e.changes.next())
	}
	return at
}

func (e *egress) step(now link.Instant) {
	if e.start(now) || e.inbox.next() > now {
		return
	}
	switch f := e.inbox.pop(); {
	case e.sender != nil:
		e.sender.link.DeliverUnencoded(now, f.packet[:])
		e.net.free(f)
	case e.net.lossless(f):
		f.came.hold(now, f.priority, f.size)
		e.enqueue(now, f)
	case e.queued[f.priority]+f.size > e.limit:
		e.stats.Drops++
		e.net.free(f)
	default:
		e.enqueue(now, f)
	}
}

func (e *egress) enqueue(now link.Instant, f *frame) {
	e.queues[f.priority].push(f)
	e.waiting |= setOf(f.priority)
	e.count(f.priority, f.size)
	e.start(now)
	e.stats.MostQueued = max(e.stats.MostQueued, e.stats.Queued)
}

func (e *egress) count(p wire.Priority, bytes int) {
	e.queued[p] += bytes
	e.stats.Queued += bytes
	if e.sender != nil {
		e.sender.onQueued(p)
	}
}

// start sends a frame if the link is free, and reports whether it has.
func (e *egress) start(now link.Instant) bool {
	if e.waiting == 0 {
		return false
	}
	e.updatePauses(now)
	if e.waiting&^e.paused == 0 || now < e.freeAt {
		return false
	}
	if now > e.freeAt {
		e.early = 0
	}
	e.send(now)
	return true
}

func (e *egress) send(now link.Instant) {
	ready := e.waiting &^ e.paused
	after := int(e.last) + 1
	e.last = wire.Priority((after + bits.TrailingZeros8(bits.RotateLeft8(uint8(ready), -after))) % wire.Priorities)
	f := e.queues[e.last].pop()
	if e.queues[e.last].front == nil {
		e.waiting &^= setOf(e.last)
	}
	exact := float64(f.size)*e.perByte - e.early
	whole := max(math.Ceil(exact), 0)
	e.freeAt, e.early = now.Add(time.Duration(whole)), whole-exact
	e.stats.Packets, e.stats.Bytes = e.stats.Packets+1, e.stats.Bytes+uint64(f.size)
	e.count(f.priority, -f.size)
	if e.sender == nil && e.marks(f) {
		f.path.TrafficClass |= wire.ECNCongestion
		e.stats.Marks++
	}
	if e.sender == nil && e.net.lossless(f) {
		f.came.hold(now, f.priority, -f.size)
	}
	e.far.route(e.freeAt.Add(e.delay), f, e)
}

// marks decides on a frame that has just left the queue.
func (e *egress) marks(f *frame) bool {
	switch k, behind := &e.net.marking, e.queued[f.priority]; {
	case e.net.policies[f.priority]&ECN == 0, behind <= k.From, f.path.TrafficClass.Congested():
		return false
	case behind > k.To:
		return true
	default:
		return float64(e.chance.Uint64())/(1<<64)*float64(k.To-k.From) < k.Probability*float64(behind-k.From)
	}
}
