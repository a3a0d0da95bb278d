package verbs

import (
	"fmt"
	"math"

	"github.com/goroce/goroce/mr"
)

// A Key grants access to a region: as an lkey to requests posted on its device,
// and as an rkey to peers. It is a 24-bit index and 8 bits that rotate.
type Key uint32

// String returns k in hexadecimal.
func (k Key) String() string { return mr.Key(k).String() }

// Access is a set of rights, with the values of libibverbs. Reading local
// memory needs none.
type Access uint32

// The rights. On a region, the remote rights to change it need AccessLocalWrite
// too. A peer needs its right in both the region and the QP.
const (
	AccessLocalWrite   = Access(mr.LocalWrite) // for receives, and the results of READs and atomics
	AccessRemoteWrite  = Access(mr.RemoteWrite)
	AccessRemoteRead   = Access(mr.RemoteRead)
	AccessRemoteAtomic = Access(mr.RemoteAtomic)
)

// String returns the rights in a, joined by "|".
func (a Access) String() string { return mr.Access(a).String() }

// PDConfig holds the options of a protection domain.
type PDConfig struct{}

// A PD is a protection domain: its QPs can use its regions and no others.
type PD struct {
	object object
	dev    *Device
	id     mr.PD
}

// AllocPD returns a new protection domain. cfg may be nil.
func (d *Device) AllocPD(_ *PDConfig) (*PD, error) {
	pd := &PD{dev: d, id: d.keys.NewPD()}
	if err := d.objects.add(&pd.object, pd); err != nil {
		return nil, failed("allocate PD", err)
	}
	return pd, nil
}

// String returns the name that errors give the PD.
func (pd *PD) String() string { return fmt.Sprintf("PD %d", pd.id) }

// Close frees the PD. It fails with [ErrBusy] while a region or QP is in it.
func (pd *PD) Close() error { return pd.dev.objects.close(&pd.object) }

func (pd *PD) release() {}

// An MR is a registered region of memory.
type MR struct {
	object object
	dev    *Device
	region *mr.Region
}

// RegMR registers buf, which may be empty and may overlap other regions. The
// device holds on to buf until the MR is closed.
//
// The region gets a page-aligned address far from zero and apart from the
// others, so that an offset used as an address fails as it would on a card.
func (pd *PD) RegMR(buf []byte, access Access) (*MR, error) {
	return pd.adoptRegion(pd.dev.keys.Register(pd.id, buf, mr.Access(access)))
}

// RegMRIOVA is [PD.RegMR] with iova as the address of buf's first byte.
func (pd *PD) RegMRIOVA(buf []byte, iova uint64, access Access) (*MR, error) {
	return pd.adoptRegion(pd.dev.keys.RegisterAt(pd.id, buf, iova, mr.Access(access)))
}

func (pd *PD) adoptRegion(region *mr.Region, err error) (*MR, error) {
	m := &MR{dev: pd.dev, region: region}
	if err == nil {
		err = pd.dev.objects.add(&m.object, m, &pd.object)
	}
	if err != nil {
		return nil, failed("register MR", err)
	}
	return m, nil
}

// String returns the name that errors give the MR.
func (m *MR) String() string { return fmt.Sprintf("MR %v", m.LKey()) }

// LKey returns the key for local requests.
func (m *MR) LKey() Key { return Key(m.region.Key()) }

// RKey returns the key to give to peers.
func (m *MR) RKey() Key { return Key(m.region.Key()) }

// Addr returns the address of the region's first byte.
func (m *MR) Addr() uint64 { return m.region.Addr() }

// SGE names length bytes of the region, from offset on. A range that is not in
// the region gives an SGE that fails when it is used.
func (m *MR) SGE(offset, length int) SGE {
	return SGE{Addr: m.Addr() + uint64(offset), Length: uint32(min(uint64(length), math.MaxUint32)), LKey: m.LKey()}
}

// Do calls f while the device moves no byte, so f may read and write memory
// that peers are accessing: to poll it, to store to it, to keep a seqlock. Like
// [CQ.Poll], it first lends the device its goroutine.
//
// f holds up the device, and on a fabric every device, so keep it short. The
// only verbs it may call are posts; any other may deadlock, Do included.
func (m *MR) Do(f func()) {
	l := m.dev.link
	l.Poll()
	l.Lock()
	defer l.Unlock()
	f()
}

// Close deregisters the region, waiting for a copy that is under way. Once it
// returns no byte moves through the region's key, so the memory may be reused
// or unmapped; requests that still name the key fail. The key stays dead for
// at least a million later registrations.
func (m *MR) Close() error { return m.dev.objects.close(&m.object) }

func (m *MR) release() {
	m.dev.keys.Deregister(m.region)
	m.dev.link.Lock()
	m.dev.link.Unlock() //nolint:staticcheck // Passing through waits out the batch that may have checked the key.
}

// An SGE is one piece of a request's local memory: Length bytes at Addr in the
// region with key LKey. A piece of length zero is skipped, and its key ignored.
type SGE struct {
	Addr   uint64
	Length uint32
	LKey   Key
	// Data, in place of the other fields, is memory that is not registered.
	// It serves requests with [SendInline].
	Data []byte
}
