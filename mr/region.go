package mr

import (
	"sync/atomic"

	"github.com/goroce/goroce/internal/errs"
)

// A Region is what one key grants. It never changes: the table replaces it.
type Region struct {
	key    Key
	access Access
	pd     PD
	addr   uint64
	mem    []byte

	copying atomic.Int32 // calls of Table.Read under way
}

// Key returns the region's key, which serves as lkey and as rkey.
func (r *Region) Key() Key { return r.key }

// Addr returns the address of the region's first byte.
func (r *Region) Addr() uint64 { return r.addr }

// Bytes returns the n bytes at addr, a range that [Table.Check] has passed.
func (r *Region) Bytes(addr uint64, n int) []byte { return r.mem[addr-r.addr:][:n] }

func (r *Region) covers(addr uint64, n uint32) bool {
	// An address below the region wraps round to an offset beyond it.
	offset, size := addr-r.addr, uint64(len(r.mem))
	return offset <= size && uint64(n) <= size-offset
}

// refusal says why r, the content of key's slot, does not grant an access.
func (r *Region) refusal(key Key, pd PD, need Access, addr uint64, n uint32) error {
	switch {
	case r == nil:
		return errs.UnknownKey.Errorf("key %v was never issued by this device", key)
	case r == vacated:
		return errs.StaleKey.Errorf("key %v is stale: its region was deregistered", key)
	case r.key != key:
		return errs.StaleKey.Errorf("key %v is stale: the key with that index is now %v", key, r.key)
	case r.pd != pd:
		return errs.WrongPD.Errorf("key %v belongs to PD %d, not to the QP's PD %d", key, r.pd, pd)
	case !r.covers(addr, n):
		hint := ""
		if addr < r.addr && addr < uint64(len(r.mem)) {
			hint = "; if that is an offset, add the region's address"
		}
		return errs.Bounds.Errorf("%d bytes at %#x are outside key %v, which covers %d bytes at %#x%s",
			n, addr, key, len(r.mem), r.addr, hint)
	}
	return errs.Access.Errorf("key %v lacks %v: it was registered with %v", key, need&^r.access, r.access)
}
