package udp

import (
	"math/rand/v2"
	"net/netip"
	"sync"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// links maps the addresses bound in this process to their *link.Link.
var links sync.Map

// sendBuffer is what each socket asks for, as the kernel accounts it: all that a
// stock Linux grants. More would only overflow the interface's queue.
const sendBuffer = 416 << 10

// port is what the native and the portable port have in common.
type port struct {
	link   *link.Link // nil until start
	info   link.Info  // of this socket alone
	iface  localInterface
	groups groups

	// Guarded by the gate.
	in      []link.Packet
	path    link.Path    // of those
	marking link.Marking // that the socket gives what it sends
	markers int          // that the portable port has sent since the timers last expired
}

func (p *port) common() *port { return p }

// describe is for a socket at addr whose buffer takes room, in the units of link.Cost.
func (p *port) describe(addr netip.AddrPort, room int) {
	p.info = link.Info{
		Addr: link.Canonical(addr), MTU: pathMTU(p.iface.mtu, addr.Addr()), HostAddrs: p.iface.host, Seed: rand.Uint64(), Resolve: findRoute,
		Window:     min(room, 128*link.Cost(1, wire.MaxPayload)), // more gains under 10%, and leaves the cache
		LongWindow: room,
	}
}

// pathMTU returns the largest that fits in the IP packets of an interface.
func pathMTU(interfaceMTU int, addr netip.Addr) wire.MTU {
	headers := 80 // what Linux allows for, so both ends come to the same MTU
	if addr.Is6() {
		headers = 40 + 8 + wire.MaxSize - wire.MaxPayload
	}
	mtu := wire.MaxPayload
	for mtu > 256 && mtu+headers > interfaceMTU {
		mtu /= 2
	}
	return wire.MTU(mtu)
}

func (p *port) start(l *link.Link) {
	p.link = l
	links.Store(p.info.Addr, l)
}

// close comes before the socket's own, which lets another device have the address.
func (p *port) close() {
	p.leaveAll()
	links.Delete(p.info.Addr)
}

func (p *port) Neighbor(addr netip.AddrPort) *link.Link {
	v, _ := links.Load(addr)
	l, _ := v.(*link.Link)
	return l
}

// deliver passes on a datagram, or several that the kernel has merged, of segment
// bytes each but the last. It returns their number.
func (p *port) deliver(now link.Instant, path link.Path, data []byte, segment int) (count int) {
	p.path = path
	good := 0
	for more := true; more; count++ {
		n := min(segment, len(data))
		if good == len(p.in) {
			p.in = append(p.in, link.Packet{})
		}
		// Linux numbers the segments of one send from zero.
		if packet := &p.in[good]; packet.Decode(data[:n], &p.path, uint16(count), &p.link.Counters) {
			link.RaceAcquire(path.Dst, packet.DestQP)
			good++
		}
		data = data[n:]
		more = len(data) > 0
	}
	if good > 0 {
		p.link.Deliver(now, p.in[:good])
	}
	return count
}
