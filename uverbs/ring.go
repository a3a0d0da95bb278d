//go:build linux && (amd64 || arm64)

package uverbs

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/goroce/goroce/internal/guard"
)

// The offsets in struct rxe_queue_buf.
const (
	ringShift, ringMask        = 0, 4
	ringProducer, ringConsumer = 128, 256
	ringEntries                = 384
)

// A ring is a queue that the program has mapped too. One side produces, and the other consumes.
// Of the shared header only the program's index is read, and any value of that is safe. The
// program can truncate the file, so each access is guarded: the ring then seems to stand still.
type ring struct {
	file   *ringFile
	memory []byte
	offset int
	shift  int    // of the size of an entry
	mask   uint32 // and the capacity, as one slot stays empty

	// own is this side's index. As the consumer, it has read the entries up to next, and
	// keeps their slots until it moves own.
	own, next uint32
}

func (f *ringFile) newRing(capacity uint32, entrySize int) (r *ring, err error) {
	r = &ring{file: f, shift: bits.Len(uint(entrySize - 1)), mask: 1<<bits.Len32(capacity) - 1}
	if r.memory, r.offset, err = f.allocate(ringEntries + int(r.mask+1)<<r.shift); err != nil {
		return nil, err
	}
	r.store(ringShift, uint32(r.shift))
	r.store(ringMask, r.mask)
	return r, nil
}

// close may be given nil.
func (r *ring) close() {
	if r != nil {
		r.file.release(r.memory, r.offset)
	}
}

// info may be given nil.
func (r *ring) info() mmapInfo {
	if r == nil {
		return mmapInfo{}
	}
	return mmapInfo{Offset: uint64(r.offset), Size: uint32(len(r.memory))}
}

// word needs unsafe because an index must be atomic, and is in mapped memory.
func (r *ring) word(offset int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&r.memory[offset]))
}

func (r *ring) store(offset int, v uint32) { _ = guard.Do(func() { r.word(offset).Store(v) }) }

func (r *ring) load(offset int, otherwise uint32) uint32 {
	_ = guard.Do(func() { otherwise = r.word(offset).Load() & r.mask })
	return otherwise
}

func (r *ring) entry(index uint32) []byte {
	return r.memory[ringEntries+int(index&r.mask)<<r.shift:][:1<<r.shift]
}

// unread returns the number of entries that the program has produced beyond next.
func (r *ring) unread() uint32 { return (r.load(ringProducer, r.next) - r.next) & r.mask }

// peek copies the next entry to the start of b, and returns that.
func (r *ring) peek(b []byte) []byte {
	if b = b[:1<<r.shift]; guard.Copy(b, r.entry(r.next)) != nil {
		clear(b)
	}
	return b
}

func (r *ring) advance() { r.next = (r.next + 1) & r.mask }

// consume frees the slots of the oldest n entries.
func (r *ring) consume(n uint32) {
	r.own = (r.own + n) & r.mask
	r.store(ringConsumer, r.own)
}

// discard frees them all.
func (r *ring) discard() {
	r.next = r.load(ringProducer, r.next)
	r.consume(r.next - r.own)
}

// unconsumed returns the number of entries that this side has produced and the program has yet to take.
func (r *ring) unconsumed() uint32 { return (r.own - r.load(ringConsumer, r.own)) & r.mask }

func (r *ring) produce(entry []byte) {
	_ = guard.Copy(r.entry(r.own), entry)
	r.own = (r.own + 1) & r.mask
	r.store(ringProducer, r.own)
}

// fill starts r, which is new, with the n entries of old from first on.
func (r *ring) fill(old *ring, first, n uint32) {
	for i := range n {
		_ = guard.Copy(r.entry(i), old.entry(first+i))
	}
	r.store(ringProducer, n)
}
