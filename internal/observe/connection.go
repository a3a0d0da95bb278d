package observe

import (
	"fmt"
	"net/netip"

	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
)

// An end names a QP on the network.
type end struct {
	addr netip.AddrPort
	qpn  wire.QPN
}

// terms are the attributes of a connected QP that its peer's must match.
type terms struct {
	peer     end
	reliable bool
	mtu      wire.MTU

	recvPSN    qp.PSN
	takesReads int

	sends     bool // the QP has reached RTS, which sets the rest
	sendPSN   qp.PSN
	asksReads int
}

type connection struct {
	terms
	self   end
	at     Site
	orphan bool // its peer has moved on, to a life that this one says nothing about
}

func (c *connection) String() string {
	return fmt.Sprintf("QP %v of %v%s", c.self.qpn, c.self.addr, c.at.format(" (connected at %v)"))
}

// partner returns the QP that c names, if that names c.
func (a *Auditor) partner(c *connection) *connection {
	if peer := a.ends[c.peer]; peer != nil && peer.peer == c.self && !peer.orphan && !c.orphan {
		return peer
	}
	return nil
}

func (o *QP) end() end { return end{o.dev.Addr, o.q.QP().Num()} }

// connected follows each change to a QP in RTR or later. It needs the auditor's lock.
func (o *QP) connected() {
	d, a := o.dev, o.q.Attr()
	c := &connection{self: o.end(), at: d.here(), terms: terms{
		peer: end{a.Dest, a.DestQPN}, reliable: o.cfg.Type == qp.RC, mtu: a.PathMTU,
		recvPSN: a.RecvPSN & 0xffffff, takesReads: a.MaxDestReadAtomic,
		sends: o.q.QP().State() > qp.RTR, sendPSN: a.SendPSN & 0xffffff, asksReads: a.MaxReadAtomic,
	}}
	old := d.ends[c.self]
	if old != nil && old.terms == c.terms {
		return
	}
	c.orphan, d.ends[c.self] = old != nil && old.orphan, c
	peer := d.partner(c)
	if peer == nil {
		return
	}
	if c.mtu != peer.mtu {
		d.report(c.at, "peers disagree on the MTU: %v has PathMTU %d, and %v has %d", c, c.mtu, peer, peer.mtu)
	}
	d.compare(c.at, c, peer)
	d.compare(c.at, peer, c)
}

func (a *Auditor) compare(at Site, from, to *connection) {
	if !from.sends || !from.reliable || !to.reliable {
		return
	}
	if from.sendPSN != to.recvPSN {
		a.report(at, "peers disagree on the PSN: %v has SendPSN %#x, and %v has RecvPSN %#x", from, uint32(from.sendPSN), to, uint32(to.recvPSN))
	}
	if from.asksReads > to.takesReads {
		a.report(at, "peers disagree on the read depth: %v has MaxReadAtomic %d, and %v has MaxDestReadAtomic %d",
			from, from.asksReads, to, to.takesReads)
	}
}

// disconnected follows a QP's failure or reset. It needs the auditor's lock.
func (o *QP) disconnected() {
	if c := o.dev.ends[o.end()]; c != nil {
		if peer := o.dev.partner(c); peer != nil {
			peer.orphan = true
		}
		delete(o.dev.ends, c.self)
	}
}

// Explain implements [qp.Observer]. A peer that is still connected to an earlier life of the QP is no
// misuse until a request fails by it.
func (o *QP) Explain(cause error) error {
	o.dev.audit(func() {
		ends := o.dev.ends
		if c := ends[o.end()]; c != nil && ends[c.peer] != nil && ends[c.peer].peer == c.self && ends[c.peer].orphan {
			cause = fmt.Errorf("%w; they disagree on the PSN, since this QP was reset and connected again and that one was not", cause)
		}
	})
	return cause
}
