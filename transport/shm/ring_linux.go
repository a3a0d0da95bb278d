package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// A ring's memory is two control words, each on a cache line of its own, and then records. A
// record is a header word, the IP header's marking and a packet, and begins a cache line. The receiver polls the next
// header, which is zero until the packet is whole. The last record of a lap runs on into the
// slack at the end, so none is split.
const (
	line                              = 64
	consumedAt, sleepingAt, recordsAt = 0, 2 * line, 4 * line
	lap                               = 1 << 20
	markingAt, headerSize             = 4, 8
	ringSize                          = recordsAt + lap + headerSize + wire.MaxSize + line

	// A header has the packet's size, and this bit if it has an ICRC: only a damaged one does.
	sealed = 1 << 31
)

// A ring carries the packets of one flow. Whatever the other side stores in it is safe, and it
// is sealed, so that the other side cannot shorten it.
type ring struct {
	memory []byte
	// next is where this side is, in bytes since the ring began. It wraps.
	next uint32
}

// newRing returns a descriptor for the receiver too, which the caller must close.
func newRing() (r ring, fd int, err error) {
	fd, err = unix.MemfdCreate("goroce", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return r, 0, err
	}
	err = unix.Ftruncate(fd, ringSize)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		r, err = mapRing(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return r, fd, err
}

func mapRing(fd int) (r ring, err error) {
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	err = errors.Join(err, unix.Fstat(fd, &stat))
	if err != nil {
		return r, err
	}
	if seals&unix.F_SEAL_SHRINK == 0 || stat.Size != ringSize {
		return r, fmt.Errorf("the ring is not sealed at %d bytes", ringSize)
	}
	r.memory, err = unix.Mmap(fd, 0, ringSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return r, err
}

func (r *ring) close() { _ = unix.Munmap(r.memory) } // or it was never mapped

// word needs unsafe because it must be atomic, and is in mapped memory.
func (r *ring) word(offset uint32) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&r.memory[offset]))
}

func (r *ring) header(at uint32) *atomic.Uint32 { return r.word(recordsAt + at%lap) }

// setHeader is for one that the other side is not reading.
func (r *ring) setHeader(at, v uint32) { binary.NativeEndian.PutUint32(r.memory[recordsAt+at%lap:], v) }

func (r *ring) marking(at uint32) link.Marking {
	b := r.memory[recordsAt+at%lap+markingAt:]
	return link.Marking{TrafficClass: wire.TrafficClass(b[0]), HopLimit: b[1]}
}

func (r *ring) setMarking(at uint32, m link.Marking) {
	b := r.memory[recordsAt+at%lap+markingAt:]
	b[0], b[1] = byte(m.TrafficClass), m.HopLimit
}

func (r *ring) packet(at, size uint32) []byte {
	return r.memory[recordsAt+at%lap+headerSize:][:size:size]
}

// after returns the place of the record that follows one for a packet of that size.
func after(at, size uint32) uint32 {
	return at + min((headerSize+size+line-1)&^(line-1), lap-at%lap)
}
