//go:build linux && (amd64 || arm64)

package hook

import (
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/uverbs/internal/process"
)

// An image is the memory of a process that has a program and a C library. Each has a page of tables,
// one of code and one of data.
type image []byte

var (
	page                 = uint64(os.Getpagesize())
	programAt, libraryAt = page, 4 * page
)

// Where an object has things, in its first page and in its last.
const (
	segmentsAt, hashAt, namesAt, symbolsAt, relocationsAt = 0x40, 0x180, 0x200, 0x280, 0x300
	dynamicAt, slotsAt, debugAt, linkAt                   = 0, 0x100, 0x200, 0x280
)

const names = "\x00write\x00ioctl\x00msync\x00__errno_location\x00"

func (m image) ReadAt(b []byte, addr int64) (int, error) {
	if addr < int64(page) || addr > int64(len(m)-len(b)) {
		return 0, io.ErrUnexpectedEOF
	}
	return copy(b, m[addr:]), nil
}

func (m image) Replace(addr uint64, old, new string) error {
	b := make([]byte, len(old))
	_, err := m.ReadAt(b, int64(addr))
	if err == nil && string(b) == old {
		copy(m[addr:], new)
	}
	return err
}

func put[T any](m image, addr uint64, v T) { _, _ = binary.Encode(m[addr:], order, v) }

func (image) mappings() (all []process.Mapping) {
	for i := range uint64(6) {
		all = append(all, process.Mapping{
			Start: (i + 1) * page, End: (i + 2) * page, Offset: i % 3 * page, Executable: i%3 == 1, Private: true, Path: []string{"/program", "/libc"}[i/3],
		})
	}
	return all
}

// The library's functions, in the order of names.
func functionAt(i uint64) uint64 { return libraryAt + page + 16*i }

func slotAt(i uint64) uint64 { return programAt + 2*page + slotsAt + 8*i }

// newImage leaves so many bytes after each object's code. The program's write is bound, and its
// ioctl is left for its first call.
func newImage(unused uint64) image {
	m := make(image, 7*page)
	for _, base := range []uint64{programAt, libraryAt} {
		data := base + 2*page
		put(m, base, elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F'}, Phoff: segmentsAt, Phnum: 4})
		put(m, base+segmentsAt, []elf.Prog64{
			{Type: uint32(elf.PT_LOAD), Memsz: page},
			{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Vaddr: page, Memsz: page - unused},
			{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_W), Vaddr: 2 * page, Memsz: page},
			{Type: uint32(elf.PT_DYNAMIC), Vaddr: 2*page + dynamicAt, Memsz: slotsAt},
		})
		put(m, base+hashAt, [2]uint32{1, 5})
		copy(m[base+namesAt:], names)
		for i, name := range []uint32{1, 7, 13, 19} {
			s := elf.Sym64{Name: name}
			if base == libraryAt {
				s.Info, s.Shndx, s.Value = byte(elf.STT_FUNC), 1, functionAt(uint64(i))-base
			}
			put(m, base+symbolsAt+uint64(i+1)*elf.Sym64Size, s)
		}
		dynamic := []elf.Dyn64{
			{Tag: int64(elf.DT_HASH), Val: hashAt}, {Tag: int64(elf.DT_SYMTAB), Val: symbolsAt},
			{Tag: int64(elf.DT_STRTAB), Val: namesAt}, {Tag: int64(elf.DT_STRSZ), Val: uint64(len(names))},
		}
		next := uint64(0)
		if base == programAt {
			next = libraryAt + 2*page + linkAt
			dynamic = append(dynamic, elf.Dyn64{Tag: int64(elf.DT_DEBUG), Val: data + debugAt},
				elf.Dyn64{Tag: int64(elf.DT_JMPREL), Val: relocationsAt}, elf.Dyn64{Tag: int64(elf.DT_PLTRELSZ), Val: 2 * 24})
		}
		put(m, data+dynamicAt, dynamic)
		put(m, data+debugAt, [2]uint64{1, data + linkAt})
		put(m, data+linkAt, [4]uint64{base, 0, data + dynamicAt, next})
	}
	for i, bound := range []uint64{functionAt(0), programAt + page} {
		put(m, programAt+relocationsAt+24*uint64(i), [3]uint64{slotAt(uint64(i)) - programAt, elf.R_INFO(uint32(i+1), jumpSlot)})
		put(m, slotAt(uint64(i)), bound)
	}
	return m
}

func TestImportsLeadToTheStubAndOnToTheirFunctions(t *testing.T) {
	m := newImage(1024)
	require.NoError(t, Install(m, m.mappings()))
	for i, role := range []Role{Write, Ioctl} {
		e := fixed[entry](m, fixed[uint64](m, slotAt(uint64(i))))
		assert.Equal(t, entry{Code: entryCode, Stub: e.Stub, Original: functionAt(uint64(i)), Role: role}, e)
		assert.Equal(t, stubHeader{Msync: functionAt(2), ErrnoLocation: functionAt(3)}, fixed[stubHeader](m, e.Stub-headerSize))
		assert.Equal(t, stubCode(), []byte(m[e.Stub:][:len(stubCode())]))
	}
	once := slices.Clone(m)
	require.NoError(t, Install(m, m.mappings()))
	assert.True(t, slices.Equal(once, m), "a second time changes nothing")
}

func TestWhatCannotBeHookedIsLeftAlone(t *testing.T) {
	withoutLibrary := newImage(1024)
	clear(withoutLibrary[libraryAt:])
	for want, m := range map[error]image{ErrStatic: withoutLibrary, ErrNoRoom: newImage(64)} {
		before := slices.Clone(m)
		assert.ErrorIs(t, Install(m, m.mappings()), want)
		assert.True(t, slices.Equal(before, m), want)
	}
}

func TestAnImportThatIsNotYetRelocatedIsLeftAlone(t *testing.T) {
	m := newImage(1024)
	put(m, slotAt(1), uint64(0x36))
	require.NoError(t, Install(m, m.mappings()))
	assert.EqualValues(t, 0x36, fixed[uint64](m, slotAt(1)))
}

// FuzzInstall damages the tables. Each ten bytes of the input are a place and a word for it. The
// process may come to harm, but not we.
func FuzzInstall(f *testing.F) {
	for place := range uint16(4 << 7) {
		f.Add(order.AppendUint64(order.AppendUint16(nil, place), ^uint64(place%3)))
	}
	f.Fuzz(func(t *testing.T, damage []byte) {
		m := newImage(1024)
		for ; len(damage) >= 10; damage = damage[10:] {
			place := uint64(order.Uint16(damage))
			tables := []uint64{programAt, programAt + 2*page, libraryAt, libraryAt + 2*page}[place>>7%4]
			copy(m[tables+place%128*8:], damage[2:10])
		}
		if err := Install(m, m.mappings()); err != nil {
			assert.Contains(t, []error{ErrStatic, ErrNoRoom, io.ErrUnexpectedEOF}, err)
		}
	})
}
