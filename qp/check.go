package qp

import (
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/mr"
	"github.com/goroce/goroce/transport/wire"
)

const (
	// MaxMessage is the longest message of the protocol.
	MaxMessage = 1 << 31
	// GRHSize is the room for the IP header at the start of a received datagram.
	GRHSize = 40

	// A program's QPs have these numbers. Those below are for management, and the one
	// above for multicast.
	minQPN, maxQPN = 2, 0xfffffe
)

// A check tests the value of an attribute, and calls it by name.
type check[T any] = func(d *Device, name string, value T) error

func upTo(most uint8) check[uint8] {
	return func(_ *Device, name string, value uint8) error {
		if value > most {
			return errs.Invalid.Errorf("%s is %d, not in 0..%d", name, value, most)
		}
		return nil
	}
}

func only[T uint8 | uint16](want T, what string) check[T] {
	return func(_ *Device, name string, value T) error {
		if value != want {
			return errs.Invalid.Errorf("%s is %d, but the only %s is %d", name, value, what, want)
		}
		return nil
	}
}

// checkAccess lets through whatever a region can have: programs pass those flags along.
func checkAccess(_ *Device, name string, access mr.Access) error {
	if access.Unknown() != 0 {
		return errs.Invalid.Errorf("%s has %v, which is no access flag", name, access.Unknown())
	}
	return nil
}

func checkQKey(d *Device, _ string, qkey wire.QKey) error {
	if d.allowsReserved {
		return nil
	}
	return CheckQKey(qkey)
}

func checkQPN(d *Device, name string, n wire.QPN) error {
	if d.allowsReserved {
		return nil
	}
	return CheckQPN(name, n)
}

// AllowReserved has Modify take any DestQPN and QKey, for a caller that applies Linux's rules to
// them. Call it before the device has QPs.
func (d *Device) AllowReserved() { d.allowsReserved = true }

func (d *Device) takeDest(to, from *Attr) error {
	to.Dest, to.Source, to.TrafficClass, to.HopLimit = from.Dest, from.Source, from.TrafficClass, from.HopLimit
	return d.CheckFlow("Source", "Dest", d.FlowTo(from.Source, from.Dest))
}

func (d *Device) checkReadDepth(name string, depth int) error {
	return errs.InRange(name, depth, 0, "MaxReadDepth", d.cfg.MaxReadDepth)
}

// CheckMTU tests a path MTU against the largest that the device carries.
func (d *Device) CheckMTU(name string, mtu wire.MTU) error { return CheckMTU(name, mtu, d.MTU()) }

// CheckMTU tests a path MTU against the largest allowed.
func CheckMTU(name string, mtu, active wire.MTU) error {
	switch {
	case mtu < 256 || mtu > 4096 || mtu&(mtu-1) != 0:
		return errs.Invalid.Errorf("%s is %d, not 256, 512, 1024, 2048 or 4096", name, mtu)
	case mtu > active:
		return errs.Limit.Errorf("%s is %d, more than the port's ActiveMTU of %d, which its interface and MaxMTU bound", name, mtu, active)
	}
	return nil
}

// CheckQPN tests that a program's QP can have the number n.
func CheckQPN(name string, n wire.QPN) error {
	if n < minQPN || n > maxQPN {
		return errs.Invalid.Errorf("%s is %v, not in %#x..%#x", name, n, minQPN, maxQPN)
	}
	return nil
}

// CheckQKey tests a Q_Key that is to be a QP's own.
func CheckQKey(qkey wire.QKey) error {
	if qkey>>31 != 0 {
		return errs.Privilege.Errorf("QKey %#x has its top bit set, which is reserved for the system", qkey)
	}
	return nil
}
