package link

import (
	"net/netip"
	"slices"
)

// A Layer is an engine that passes everything on to the next, which is nearer the device.
// A network that wraps another embeds one, and replaces the methods that it cares about.
type Layer struct {
	Engine // nil until the link has started
	Link   *Link
	// OnLoss, if set, sees the packets that layers nearer the device lose, and OnClose
	// comes before the link's end. Both have the gate.
	OnLoss  func(*Packet)
	OnClose func()

	network Network
	self    Engine
}

// Wrap puts self, which embeds layer, between l's device and the layers so far.
func (l *Link) Wrap(network Network, self Engine, layer *Layer) {
	layer.Link, layer.network, layer.self = l, network, self
	l.layers = append(l.layers, layer)
}

func (l *Link) underLayers(e Engine) Engine {
	for _, layer := range slices.Backward(l.layers) {
		layer.Engine, e = e, layer.self
	}
	return e
}

// LayerOf returns the layer of l that has type E and is nearest the device, or else the zero E.
func LayerOf[E Engine](l *Link) (e E) {
	for _, layer := range l.layers {
		if self, ok := layer.self.(E); ok {
			e = self
		}
	}
	return e
}

// Shares reports whether the device at addr was opened on the same wrapper. A packet
// between two such passes two layers, and only the sender's should act on it.
func (y *Layer) Shares(addr netip.AddrPort) bool {
	other := y.Link.port.Neighbor(addr)
	return other != nil && other.device.Load() != nil &&
		slices.ContainsFunc(other.layers, func(o *Layer) bool { return o.network == y.network })
}

// Lose tells the layers nearer the port that y has dropped p.
func (y *Layer) Lose(p *Packet) {
	for _, below := range y.Link.layers[:slices.Index(y.Link.layers, y)] {
		if below.OnLoss != nil {
			below.OnLoss(p)
		}
	}
}
