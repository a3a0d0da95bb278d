//go:build linux && (amd64 || arm64)

package hook

import (
	"bytes"
	"debug/elf"
	"slices"
)

// The functions of a [stubHeader].
const errnoFunction, waitFunction = "__errno_location", "msync"

// A symbol is an object's definition or import of a function that is hooked, or that the stub calls.
type symbol struct {
	name    string
	owner   *object
	index   uint32
	address uint64 // zero for an import
}

// A slot is where the loader puts the address of an import.
type slot struct {
	symbol
	at uint64
}

// symbolCount is stated only by the hash tables.
func (o *object) symbolCount() uint64 {
	if at := o.table(elf.DT_HASH); at != 0 {
		return uint64(fixed[uint32](o.memory, at+4))
	}
	at := o.table(elf.DT_GNU_HASH)
	header := fixed[struct{ Buckets, FirstHashed, BloomWords uint32 }](o.memory, at)
	at += 16 + 8*uint64(header.BloomWords)
	buckets := o.read(at, 4*uint64(header.Buckets))
	var last uint64
	for bucket := range slices.Chunk(buckets, 4) {
		last = max(last, uint64(order.Uint32(bucket)))
	}
	if last == 0 {
		return 0
	}
	for chains := at + uint64(len(buckets)) - 4*uint64(header.FirstHashed); ; last++ {
		if word := o.read(chains+4*last, 4); word == nil || order.Uint32(word)&1 != 0 {
			return last + 1
		}
	}
}

// relocations returns those that can name a symbol.
func (o *object) relocations() []byte {
	const size = 24
	relative := size * o.dynamic[elf.DT_RELACOUNT]                                     // these come first
	others := o.read(o.table(elf.DT_RELA)+relative, o.dynamic[elf.DT_RELASZ]-relative) //nolint:misspell // ELF's name
	all := append(others[:len(others)/size*size], o.read(o.table(elf.DT_JMPREL), o.dynamic[elf.DT_PLTRELSZ])...)
	return all[:len(all)/size*size]
}

// scan returns the functions of interest that the object defines, and the slots of those that it imports.
func (o *object) scan() (defined []symbol, slots []slot) {
	const longestName = len(errnoFunction)
	relocations, count := o.relocations(), o.symbolCount()
	for r := range slices.Chunk(relocations, 24) { // an object that exports nothing hashes nothing
		count = max(count, uint64(elf.R_SYM64(order.Uint64(r[8:])))+1)
	}
	names, symbols := o.read(o.table(elf.DT_STRTAB), o.dynamic[elf.DT_STRSZ]), o.read(o.table(elf.DT_SYMTAB), count*elf.Sym64Size)
	imports := map[uint32]symbol{}
	for i := range len(symbols) / elf.Sym64Size {
		entry := symbols[i*elf.Sym64Size:]
		name := names[min(int(order.Uint32(entry)), len(names)):]
		name, _, _ = bytes.Cut(name[:min(len(name), longestName+1)], []byte{0})
		if _, hooked := functions[string(name)]; !hooked && string(name) != errnoFunction && string(name) != waitFunction {
			continue
		}
		s := symbol{name: string(name), owner: o, index: uint32(i)}
		if elf.SectionIndex(order.Uint16(entry[6:])) == elf.SHN_UNDEF {
			imports[s.index] = s
		} else if elf.ST_TYPE(entry[4]) == elf.STT_FUNC {
			s.address = o.bias + order.Uint64(entry[8:])
			defined = append(defined, s)
		}
	}
	for r := range slices.Chunk(relocations, 24) {
		info := order.Uint64(r[8:])
		s := imports[elf.R_SYM64(info)]
		_, hooked := functions[s.name]
		if kind := elf.R_TYPE64(info); hooked && (kind == jumpSlot || kind == globalData) {
			slots = append(slots, slot{s, o.bias + order.Uint64(r)})
		}
	}
	return defined, slots
}

// version returns the hash of the name of the symbol's, or zero. It is hidden unless it is the default one.
func (s symbol) version() (hash uint32, hidden bool) {
	const firstNamed, mostEntries = 2, 1 << 10
	o := s.owner
	if o.table(elf.DT_VERSYM) == 0 {
		return 0, false
	}
	v := elf.VersionIndex(fixed[uint16](o.memory, o.table(elf.DT_VERSYM)+2*uint64(s.index)))
	if v.Index() < firstNamed {
		return 0, false
	}
	if s.address != 0 {
		at := o.table(elf.DT_VERDEF)
		for range min(o.dynamic[elf.DT_VERDEFNUM], mostEntries) {
			d := fixed[versionDefinition](o.memory, at)
			if d.Index == v.Index() {
				return d.Hash, v.IsHidden()
			}
			at += uint64(d.Next)
		}
		return 0, false
	}
	libraryAt := o.table(elf.DT_VERNEED)
	for range min(o.dynamic[elf.DT_VERNEEDNUM], mostEntries) {
		library := fixed[neededLibrary](o.memory, libraryAt)
		at := libraryAt + uint64(library.First)
		for range min(library.Count, mostEntries) {
			needed := fixed[neededVersion](o.memory, at)
			if needed.Index == v.Index() {
				return needed.Hash, false
			}
			at += uint64(needed.Next)
		}
		libraryAt += uint64(library.Next)
	}
	return 0, false
}

// These are Elf64_Verdef, Elf64_Verneed and Elf64_Vernaux.
type (
	versionDefinition struct {
		_, _, Index, _ uint16
		Hash, _, Next  uint32
	}
	neededLibrary struct {
		_, Count       uint16
		_, First, Next uint32
	}
	neededVersion struct {
		Hash     uint32
		_, Index uint16
		_, Next  uint32
	}
)

// resolve returns the address that the loader would bind an import to, or zero. defined is in the
// order of its search.
func resolve(wanted symbol, defined []symbol) uint64 {
	want, _ := wanted.version()
	for _, s := range defined {
		if s.name != wanted.name {
			continue
		}
		if has, hidden := s.version(); has == want || has == 0 || want == 0 && !hidden {
			return s.address
		}
	}
	return 0
}
