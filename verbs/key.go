package verbs

import "github.com/goroce/goroce/mr"

// A Key grants access to a region: as an lkey to requests posted on its device,
// and as an rkey to peers. It is a 24-bit index and 8 bits that rotate.
type Key uint32

// Next returns k with its low byte incremented, without a carry: the key for the
// next fast registration or bind. After 256 of those a key comes round again.
func (k Key) Next() Key { return Key(mr.Key(k).Next()) }

// String returns k in hexadecimal.
func (k Key) String() string { return mr.Key(k).String() }

// Access is a set of rights, with the values of libibverbs. Reading local
// memory needs none.
type Access uint32

// The rights. On a region, the remote rights to change it need AccessLocalWrite
// too. A peer needs its right in both the key and the QP.
const (
	AccessLocalWrite   Access = 1 << 0 // for receives, and the results of READs and atomics
	AccessRemoteWrite  Access = 1 << 1 // for OpAtomicWrite too
	AccessRemoteRead   Access = 1 << 2
	AccessRemoteAtomic Access = 1 << 3
	AccessBind         Access = 1 << 4 // lets windows be bound to the region
	// AccessZeroBased gives an ordinary region or a type 2 window address 0.
	AccessZeroBased   Access = 1 << 5
	AccessFlushGlobal Access = 1 << 8 // for OpFlush
	// AccessFlushPersistent is for OpFlush to a peer with persistent memory.
	// No region here can have it.
	AccessFlushPersistent Access = 1 << 9
)

// String returns the rights in a, joined by "|".
func (a Access) String() string { return mr.Access(a).String() }
