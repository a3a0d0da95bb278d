//go:build linux && (amd64 || arm64)

package hook

import (
	"bytes"
	"cmp"
	"debug/elf"
	"io"
	"slices"

	"github.com/goroce/goroce/uverbs/internal/abi"
	"github.com/goroce/goroce/uverbs/internal/process"
)

// An object is a program or a library as it has been loaded. It is read from memory, since its file
// may have been replaced. What cannot be read, or lies outside the object, counts as absent.
type object struct {
	memory     io.ReaderAt
	bias       uint64 // what the loader has added to its addresses
	start, end uint64
	segments   []elf.Prog64
	dynamicAt  uint64
	dynamic    map[elf.DynTag]uint64
}

// fixed reads a structure, and returns the zero one if it cannot.
func fixed[T any](memory io.ReaderAt, addr uint64) (v T) {
	_ = abi.Load(memory, addr, &v)
	return v
}

// objectsIn returns those whose code is mapped.
func objectsIn(memory io.ReaderAt, mappings []process.Mapping) (objects []*object) {
	hasCode := map[string]bool{}
	for _, m := range mappings {
		hasCode[m.Path] = hasCode[m.Path] || m.Executable && m.Private && m.Path != ""
	}
	for _, m := range mappings {
		if m.Offset != 0 || !hasCode[m.Path] {
			continue
		}
		if o := objectAt(memory, m.Start); o != nil {
			objects = append(objects, o)
		}
	}
	return objects
}

func objectAt(memory io.ReaderAt, start uint64) *object {
	const mostSegments, mostBytes = 64, 1 << 36
	header := fixed[elf.Header64](memory, start)
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) || header.Phnum > mostSegments {
		return nil
	}
	o := &object{memory: memory, start: start, segments: make([]elf.Prog64, header.Phnum), dynamic: map[elf.DynTag]uint64{}}
	_ = abi.Load(memory, start+header.Phoff, o.segments)
	loaded := o.segmentsOf(elf.PT_LOAD)
	if len(loaded) == 0 {
		return nil
	}
	first, last := loaded[0], loaded[len(loaded)-1]
	o.bias = start - (first.Vaddr - first.Off)
	o.end = o.bias + last.Vaddr + last.Memsz
	if o.end-o.start > mostBytes {
		return nil
	}
	for _, s := range o.segmentsOf(elf.PT_DYNAMIC) {
		o.dynamicAt = o.bias + s.Vaddr
		for b := o.read(o.dynamicAt, s.Memsz); len(b) >= 16 && order.Uint64(b) != uint64(elf.DT_NULL); b = b[16:] {
			o.dynamic[elf.DynTag(order.Uint64(b))] = order.Uint64(b[8:])
		}
	}
	return o
}

func (o *object) segmentsOf(kind elf.ProgType) []elf.Prog64 {
	return slices.DeleteFunc(slices.Clone(o.segments), func(s elf.Prog64) bool { return elf.ProgType(s.Type) != kind })
}

func (o *object) has(addr uint64) bool { return o.start <= addr && addr < o.end }

// read grows its result as it goes, so that a false size costs no more than the memory that is there.
func (o *object) read(addr, size uint64) []byte {
	const step, most = 1 << 20, 1 << 30
	if !o.has(addr) || size > min(o.end-addr, most) {
		return nil
	}
	b := bytes.NewBuffer(make([]byte, 0, min(size, step)+bytes.MinRead))
	if _, err := io.CopyN(b, io.NewSectionReader(o.memory, int64(addr), int64(size)), int64(size)); err != nil {
		return nil
	}
	return b.Bytes()
}

// table returns the address of one, or zero. glibc adds the bias to some entries, and musl to none.
func (o *object) table(tag elf.DynTag) uint64 {
	addr, ok := o.dynamic[tag]
	if ok && !o.has(addr) {
		addr += o.bias
	}
	return addr
}

// namespaces returns the loader's lists of objects: the program's, and one for each use of dlmopen. Each
// is in the order in which the loader searches it for a symbol. It also returns the loader's own bias.
func namespaces(memory io.ReaderAt, objects []*object) (lists [][]*object, loaderBias uint64) {
	type debug struct { // struct r_debug_extended
		Version, _                    uint32
		First, _, _, LoaderBias, Next uint64
	}
	type link struct{ _, _, Dynamic, Next uint64 } // struct link_map
	var debugAt uint64
	byDynamic := map[uint64]*object{}
	for _, o := range objects {
		byDynamic[o.dynamicAt] = o
		debugAt = cmp.Or(o.dynamic[elf.DT_DEBUG], debugAt)
	}
	const mostLists, mostLinks, withNext = 16, 1 << 16, 2
	for debugAt != 0 && len(lists) < mostLists {
		d := fixed[debug](memory, debugAt)
		var list []*object
		for addr, n := d.First, 0; addr != 0 && n < mostLinks; n++ {
			l := fixed[link](memory, addr)
			if o := byDynamic[l.Dynamic]; o != nil {
				list = append(list, o)
				delete(byDynamic, l.Dynamic)
			}
			addr = l.Next
		}
		lists, loaderBias, debugAt = append(lists, list), d.LoaderBias, d.Next
		if d.Version < withNext {
			break
		}
	}
	return lists, loaderBias
}
