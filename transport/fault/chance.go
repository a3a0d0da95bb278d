package fault

import (
	"encoding/binary"
	"net/netip"

	"github.com/goroce/goroce/transport/wire"
)

// dice gives each transmission of each packet a number of its own. A packet beyond
// the furthest of its stream is new. For the others it counts how often each recent
// one has been seen, and forgets the older half whenever the newer is full, which
// bounds what a peer can make it hold.
type dice struct {
	streams      map[streamID]*stream
	last         *stream
	newer, older map[uint64]attempts
	forgotten    uint32 // generations; a packet that is forgotten must not start again from one roll
}

// A stream is packets whose PSNs rise together.
type stream struct {
	streamID
	hash     uint64
	furthest wire.PSN
}

type streamID struct {
	flow wire.Flow
	qp   uint32
	kind wire.Kind
}

const generation = 1 << 15

// attempts is the counts for a run of PSNs. RC resends runs, and an entry for each packet would miss the cache.
type attempts [runLength]uint32

const runLength = 8

func (d *dice) roll(flow *wire.Flow, p *wire.Packet) uint64 {
	s := d.last
	if s == nil || s.qp != p.DestQP || s.kind != p.Op.Kind() || s.flow != *flow {
		s = d.find(streamID{*flow, p.DestQP, p.Op.Kind()}, p.PSN)
	}
	id := mix(s.hash, uint64(p.Op)<<24|uint64(p.PSN.Uint32()))
	if p.PSN.Since(s.furthest) > 0 {
		s.furthest = p.PSN
		return mix(id, 0)
	}
	psn := p.PSN.Uint32()
	return mix(id, 1+uint64(d.attempt(mix(s.hash, uint64(p.Op)<<24|uint64(psn/runLength)), psn%runLength)))
}

func (d *dice) find(id streamID, psn wire.PSN) *stream {
	d.last = d.streams[id]
	if d.last != nil {
		return d.last
	}
	if d.streams == nil || len(d.streams) == generation {
		d.streams = map[streamID]*stream{}
	}
	s := &stream{streamID: id, hash: uint64(id.qp), furthest: psn} // so that one forgotten is not new again
	for _, a := range [...]netip.AddrPort{id.flow.Src, id.flow.Dst} {
		ip := a.Addr().As16()
		s.hash = mix(mix(s.hash, binary.BigEndian.Uint64(ip[:])+uint64(a.Port())), binary.BigEndian.Uint64(ip[8:]))
	}
	d.streams[id], d.last = s, s
	return s
}

// attempt counts packet i of a run, and returns its count before.
func (d *dice) attempt(run uint64, i uint32) uint32 {
	counts, ok := d.newer[run]
	if !ok {
		counts, ok = d.older[run]
		if !ok {
			for j := range counts {
				counts[j] = d.forgotten << 16
			}
		}
		if d.newer == nil {
			d.newer, d.older = map[uint64]attempts{}, map[uint64]attempts{}
		} else if len(d.newer) == generation {
			d.newer, d.older = d.older, d.newer
			clear(d.newer)
			d.forgotten++
		}
	}
	counts[i]++
	d.newer[run] = counts
	return counts[i] - 1
}

// mix folds v into the hash h, with the finalizer of SplitMix64.
func mix(h, v uint64) uint64 {
	h = h*0x9e3779b97f4a7c15 + v + 1
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

// fraction turns a roll into a number from 0 up to 1.
func fraction(roll uint64) float64 { return float64(roll>>11) / (1 << 53) }

// happens rounds the probability down to what a roll can tell apart, so the smallest
// is never.
func happens(roll uint64, probability float64) bool { return roll>>11 < uint64(probability*(1<<53)) }
