// Package mr is a device's memory: protection domains, the key table, regions and
// windows, the check that every access passes, which takes no lock, and every copy to or
// from registered memory.
//
// Programs that use package verbs do not need it. It is for building a device of one's
// own, with packages cq and qp.
package mr

import (
	"fmt"

	"github.com/goroce/goroce/internal/enum"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/transport/wire"
)

// A Key names a region: a 24-bit index into the table, then 8 bits that change
// each time the index is reused. Zero names nothing.
type Key uint32

func (k Key) index() uint32 { return uint32(k >> 8) }

// Next returns k with its low byte incremented, wrapping within that byte.
func (k Key) Next() Key { return k&^0xff | (k+1)&0xff }

// String returns k in hexadecimal.
func (k Key) String() string { return fmt.Sprintf("%#x", uint32(k)) }

// Access is a set of rights, with the values of libibverbs. Reading locally
// needs none.
type Access uint32

// The rights.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
	Bind      // lets windows be bound to the region
	ZeroBased // not a right: addresses are offsets
	_
	_
	FlushGlobal
	FlushPersistent

	remoteRights = RemoteWrite | RemoteRead | RemoteAtomic | FlushGlobal | FlushPersistent
	regionRights = LocalWrite | Bind | remoteRights
	// libibverbs reserves these bits for hints that a device may ignore.
	hints Access = 0x3ff << 20
)

// Unknown returns the bits of a that are neither rights, ZeroBased nor hints.
func (a Access) Unknown() Access { return a &^ (regionRights | ZeroBased | hints) }

// CheckAccess tests that a region can have these rights.
func CheckAccess(access Access) error {
	access &^= hints
	switch {
	case access&^regionRights != 0:
		return errs.Invalid.Errorf("access has %v, which this region cannot have", access&^regionRights)
	case access&(RemoteWrite|RemoteAtomic) != 0 && access&LocalWrite == 0:
		return errs.Invalid.Errorf("access %v needs LocalWrite too", access)
	case access&FlushPersistent != 0:
		return errs.Invalid.Errorf("access has FlushPersistent, but Go's memory is not persistent")
	}
	return nil
}

// String returns the rights in a, joined by "|".
func (a Access) String() string {
	if a == 0 {
		return "local read"
	}
	return enum.Bits([]string{"LocalWrite", "RemoteWrite", "RemoteRead", "RemoteAtomic", "Bind", "ZeroBased", 8: "FlushGlobal", "FlushPersistent"}, a)
}

// A PD identifies a protection domain within its [Table]. A key is good only
// in the domain that it was registered in.
type PD uint64

// A Kind is a kind of key that work requests can change.
type Kind uint8

// The kinds. The windows have the numbers of their types.
const (
	Window1 Kind = 1
	Window2 Kind = 2
	FastReg Kind = 3
)

// String returns the kind in words.
func (k Kind) String() string {
	if k == FastReg {
		return "fast-registration region"
	}
	return fmt.Sprintf("type %d window", uint8(k))
}

// An Origin is the request behind a change to a key. Its zero value is none.
type Origin struct {
	Op  string // such as "REG_MR"
	ID  uint64
	QPN wire.QPN
	// Posted says that the request is one of that QP's own, and not its peer's.
	Posted bool
}

// String names the request, for an error.
func (o Origin) String() string { return fmt.Sprintf("%s request %d on QP %v", o.Op, o.ID, o.QPN) }
