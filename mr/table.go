package mr

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/fifo"
)

// MaxRegions is the most regions that one table holds at a time.
const MaxRegions = 1 << 22

const (
	// quarantine is the number of registrations for which a vacated slot
	// rests. All 256 keys of the slot are dead for that long, whichever of
	// them were used.
	quarantine = 1 << 20
	// maxSlots bounds the live slots plus the resting ones.
	maxSlots = 2*MaxRegions + quarantine

	pageSize = 4096
	// Chosen addresses lie in [addrFloor, 2^63).
	addrFloor = 1 << 44
)

// vacated marks the slot of a deregistered region. It is in no domain.
var vacated = &Region{pd: math.MaxUint64}

type slots []atomic.Pointer[Region]

type resting struct {
	key   Key
	since uint64 // the table's count of registrations
}

// A Table maps keys to regions. It is safe for concurrent use.
type Table struct {
	// Check reads these two and nothing else.
	slots atomic.Pointer[slots] // replaced to grow
	first uint32                // the index of slot 0

	_ [128]byte // keeps registration's writes off the line above

	mu            sync.Mutex // guards what follows, and all stores to slots
	rand          *rand.Rand
	used          uint32 // slots ever handed out
	live          int
	registrations uint64
	resting       fifo.Queue[resting]
	quarantine    uint64
	nextAddr      uint64
	lastPD        PD
}

// NewTable returns an empty table. The seed decides its keys and addresses.
func NewTable(seed uint64) *Table {
	t := &Table{rand: rand.New(rand.NewPCG(seed, 'm')), quarantine: quarantine}
	t.first = 1 + t.rand.Uint32N(1<<24-maxSlots-1)
	t.nextAddr = addrFloor + t.rand.Uint64N(1<<32)*pageSize
	t.slots.Store(&slots{})
	return t
}

// NewPD returns a protection domain that no region is in yet.
func (t *Table) NewPD() PD {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastPD++
	return t.lastPD
}

// Check returns the region that key names, if it is in pd, holds the n bytes at
// addr and grants need. Otherwise the error says which test failed. Check takes
// no lock, writes nothing, and allocates only its error.
func (t *Table) Check(key Key, pd PD, need Access, addr uint64, n uint32) (*Region, error) {
	r := t.lookup(key)
	if r != nil && r.key == key && r.pd == pd && r.access&need == need && r.covers(addr, n) {
		return r, nil
	}
	return nil, r.refusal(key, pd, need, addr, n)
}

func (t *Table) lookup(key Key) *Region {
	s := *t.slots.Load()
	if i := uint(key.index() - t.first); i < uint(len(s)) {
		return s[i].Load()
	}
	return nil
}

// Read fills dst from the region that key names, after the same test as Check.
// It takes no lock, and yet [Table.Deregister] waits for it.
func (t *Table) Read(dst []byte, key Key, pd PD, addr uint64) error {
	for {
		r, err := t.Check(key, pd, 0, addr, uint32(len(dst)))
		if err != nil {
			return err
		}
		r.copying.Add(1)
		live := t.lookup(key) == r
		if live {
			copy(dst, r.Bytes(addr, len(dst)))
		}
		r.copying.Add(-1)
		if live {
			return nil
		}
	}
}

// Register adds mem to pd, at a page-aligned address that is far from zero and
// apart from every other that the table chose.
func (t *Table) Register(pd PD, mem []byte, access Access) (*Region, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	span := (uint64(len(mem))/pageSize + 2) * pageSize
	if t.nextAddr+span > math.MaxInt64 {
		t.nextAddr = addrFloor
	}
	addr := t.nextAddr
	t.nextAddr += span
	return t.insert(pd, mem, addr, access)
}

// RegisterAt is Register with the address chosen by the caller.
func (t *Table) RegisterAt(pd PD, mem []byte, addr uint64, access Access) (*Region, error) {
	if len(mem) > 0 && addr+uint64(len(mem)-1) < addr {
		return nil, errs.Invalid.Errorf("%d bytes at %#x run past the end of the address space", len(mem), addr)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.insert(pd, mem, addr, access)
}

func (t *Table) insert(pd PD, mem []byte, addr uint64, access Access) (*Region, error) {
	access &^= hints
	switch {
	case pd == 0 || pd > t.lastPD:
		return nil, errs.Invalid.Errorf("PD %d is not of this table", pd)
	case access&^rights != 0:
		return nil, errs.Invalid.Errorf("access has unknown bits %#x", uint32(access&^rights))
	case access&(RemoteWrite|RemoteAtomic) != 0 && access&LocalWrite == 0:
		return nil, errs.Invalid.Errorf("access %v needs LocalWrite too", access)
	case t.live == MaxRegions:
		return nil, errs.Exhausted.Errorf("the device has MaxMR (%d) regions already", MaxRegions)
	}
	r := &Region{key: t.takeKey(), access: access, pd: pd, addr: addr, mem: mem}
	t.store(r.key, r)
	t.live++
	t.registrations++
	return r, nil
}

func (t *Table) takeKey() Key {
	if t.resting.Len() > 0 && t.registrations-t.resting.Front().since >= t.quarantine {
		return t.resting.Pop().key.Next()
	}
	if old := *t.slots.Load(); int(t.used) == len(old) {
		// A check that still reads the old slots began before any later
		// deregistration, which is all that Deregister promises.
		grown := make(slots, min(max(16, 2*len(old)), maxSlots))
		for i := range old {
			grown[i].Store(old[i].Load())
		}
		t.slots.Store(&grown)
	}
	t.used++
	return Key((t.first+t.used-1)<<8 | t.rand.Uint32N(256))
}

func (t *Table) store(key Key, r *Region) { (*t.slots.Load())[key.index()-t.first].Store(r) }

// Deregister kills r's key: no check that begins afterwards passes, for at
// least a million registrations. It waits for calls of Read. Whoever copies
// after a Check must be waited out by the caller. A second call does nothing.
func (t *Table) Deregister(r *Region) {
	t.mu.Lock()
	if t.lookup(r.key) == r {
		t.store(r.key, vacated)
		t.resting.Push(resting{r.key, t.registrations})
		t.live--
	}
	t.mu.Unlock()
	for r.copying.Load() != 0 {
		runtime.Gosched()
	}
}
