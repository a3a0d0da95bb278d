package fault

import (
	"encoding/binary"
	"net/netip"

	"github.com/goroce/goroce/transport/wire"
)

// dice gives each transmission of each packet a number of its own. It counts how
// often each recent packet has been seen, and forgets the older half whenever the
// newer is full, which bounds what a peer can make it hold.
type dice struct{ newer, older map[uint64]uint32 }

func (d *dice) roll(flow wire.Flow, p *wire.Packet) uint64 {
	id := uint64(p.Op)<<48 | uint64(p.DestQP)<<24 | uint64(p.PSN.Uint32())
	for _, a := range [...]netip.AddrPort{flow.Src, flow.Dst} {
		ip := a.Addr().As16()
		id = mix(mix(id, binary.BigEndian.Uint64(ip[:])+uint64(a.Port())), binary.BigEndian.Uint64(ip[8:]))
	}
	return mix(id, uint64(d.attempt(id)))
}

func (d *dice) attempt(id uint64) uint32 {
	const generation = 1 << 15
	n, ok := d.newer[id]
	if !ok {
		n = d.older[id]
		if d.newer == nil {
			d.newer, d.older = map[uint64]uint32{}, map[uint64]uint32{}
		} else if len(d.newer) == generation {
			d.newer, d.older = d.older, d.newer
			clear(d.newer)
		}
	}
	d.newer[id] = n + 1
	return n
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
