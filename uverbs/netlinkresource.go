//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/nldev"
	"github.com/goroce/goroce/verbs"
)

// An origin is what netlink tells of the making of an object, or of a context.
type origin struct {
	number uint32 // among those of its kind on its device
	pid    int
	uses   []object // its PD first
}

// kindOf reports false for an object that Linux does not list.
func kindOf(o object) (kind nldev.Kind, listed bool) {
	switch o.(type) {
	case *domain:
		return nldev.PDs, true
	case *completionQueue:
		return nldev.CQs, true
	case *queuePair:
		return nldev.QPs, true
	case *region:
		return nldev.MRs, true
	case *sharedQueue:
		return nldev.SRQs, true
	}
	return 0, false
}

func (c *call) newOrigin(kind nldev.Kind) origin {
	pid, _, _ := c.caller.Process() // one that has gone is not shown
	c.dev.made[kind]++
	return origin{number: c.dev.made[kind] - 1, pid: pid}
}

// create adds an object that the caller has made in a PD, and with CQs, or with neither.
func (c *call) create(o object, uses ...object) handle {
	var made origin
	if kind, listed := kindOf(o); listed {
		made = c.newOrigin(kind)
	}
	made.uses = uses
	c.origins[o] = made
	return c.add(o)
}

// resources lists those of a kind on a device. The host's lock is held.
func (h *Host) resources(d *device, kind nldev.Kind) (all []nldev.Resource) {
	if kind == nldev.IDs {
		all = h.cm.resources(d)
	}
	for _, x := range h.contexts {
		if x.dev == d {
			all = append(all, x.resources(kind)...)
		}
	}
	ended := map[int]bool{}
	for i, r := range all {
		if _, known := ended[r.PID]; !known {
			ended[r.PID] = errors.Is(unix.Kill(r.PID, 0), unix.ESRCH)
		}
		if ended[r.PID] {
			all[i].PID = 0
		}
	}
	return all
}

func (x *deviceContext) resources(kind nldev.Kind) (all []nldev.Resource) {
	if kind == nldev.Contexts {
		return []nldev.Resource{{Number: x.origin.number, PID: x.origin.pid}}
	}
	users, sharers := map[object]int{}, map[*verbs.SRQ][]uint32{}
	for o, made := range x.origins {
		for _, used := range made.uses {
			users[used]++
		}
		if q, ok := o.(*queuePair); ok && kind == nldev.SRQs {
			srq := q.Config().SRQ
			sharers[srq] = append(sharers[srq], uint32(q.QPN()))
		}
	}
	for o, made := range x.origins {
		if its, listed := kindOf(o); !listed || its != kind {
			continue
		}
		r := nldev.Resource{Number: made.number, PID: made.pid}
		var pd uint32
		if len(made.uses) > 0 {
			pd = x.origins[made.uses[0]].number
		}
		switch o := o.(type) {
		case *domain:
			r.Details = nldev.PD{Context: x.origin.number, Users: users[o]}
		case *completionQueue:
			r.Details = nldev.CQ{Context: x.origin.number, Users: users[o], Entries: int(o.ring.mask)}
		case *queuePair:
			r.Number, r.Details = uint32(o.QPN()), o.details(pd)
		case *region:
			r.Details = nldev.MR{PD: pd, Length: o.size}
		case *sharedQueue:
			r.Details = nldev.SRQ{PD: pd, QPs: sharers[o.SRQ]}
		}
		all = append(all, r)
	}
	return all
}

func (q *queuePair) details(pd uint32) nldev.QP {
	a, _ := q.Query() // it is open
	return nldev.QP{
		PD: pd, Type: uint8(q.typ), State: uint8(a.State), HasPort: q.hasPort, Connected: q.typ != verbs.UD,
		Remote: uint32(a.DestQPN), ReceivePSN: uint32(a.RecvPSN), SendPSN: uint32(a.SendPSN),
	}
}

// resources lists the IDs that a device has. One that listens on all addresses is on every device.
func (m *connectionManager) resources(d *device) (all []nldev.Resource) {
	for _, ch := range m.channels {
		for _, id := range ch.ids {
			if id.dev == d || id.dev == nil && id.state == idListening {
				all = append(all, nldev.Resource{Number: uint32(id.handle), PID: ch.owner.pid, Details: id.details()})
			}
		}
	}
	return all
}

func (id *cmID) details() nldev.ID {
	return nldev.ID{
		QP: uint32(id.qpn), Type: uint8(id.typ), PortSpace: uint32(id.space), State: id.state.onLinux(), HasPort: id.dev != nil,
		Source: id.sockaddrBytes(id.src), Destination: id.sockaddrBytes(id.dst),
	}
}

// onLinux returns the value of enum rdma_cm_state.
func (s idState) onLinux() uint8 {
	const addressQuery, addressResolved, routeResolved, connect, disconnect, bound, listen = 1, 2, 4, 5, 6, 7, 8
	switch s {
	case idBound:
		return bound
	case idListening:
		return listen
	case idResolving:
		return addressQuery
	case idAddrResolved:
		return addressResolved
	case idRouteResolved:
		return routeResolved
	case idDisconnected:
		return disconnect
	}
	return connect
}

func (id *cmID) sockaddrBytes(addr netip.AddrPort) []byte {
	if !addr.IsValid() {
		return nil
	}
	b, _ := binary.Append(nil, order, encodeSockaddr(addr, id.scope)) // its size is fixed
	return b
}
