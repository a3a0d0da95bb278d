package capture

import (
	"net/netip"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/internal/wrap"
	"github.com/goroce/goroce/transport/wire"
)

// A tap is an engine that records another engine's packets.
type tap struct {
	wrap.Layer
	net *Network
}

func (t *tap) Fill(now link.Instant, out *link.Batch) bool {
	more := t.Engine.Fill(now, out)
	for i := range out.Packets {
		p := &out.Packets[i]
		t.net.record(wire.Flow{Src: t.Local, Dst: p.To}, p, carried)
	}
	return more
}

func (t *tap) Receive(now link.Instant, from netip.AddrPort, packets []link.Packet) bool {
	if !t.net.members.Has(from) {
		for i := range packets {
			t.net.record(wire.Flow{Src: from, Dst: packets[i].To}, &packets[i], carried)
		}
	}
	return t.Engine.Receive(now, from, packets)
}

// RecordLoss implements link.LossRecorder.
func (t *tap) RecordLoss(flow wire.Flow, p *link.Packet) {
	fate := droppedLeaving
	if flow.Src != t.Local {
		fate = droppedArriving
	}
	t.net.record(flow, p, fate)
}
