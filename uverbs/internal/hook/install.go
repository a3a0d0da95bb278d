//go:build linux && (amd64 || arm64)

package hook

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
	"sync"

	"github.com/goroce/goroce/internal/process"
)

// A Memory is a process's address space.
type Memory interface {
	io.ReaderAt
	// Replace puts new in place of old, even where the process cannot write. If anything else is
	// there, it does nothing.
	Replace(addr uint64, old, new string) error
}

// These say why a process cannot be hooked, after its name.
var (
	ErrStatic = errors.New("is linked statically")
	ErrNoRoom = errors.New("has too few unused bytes after its code and the C library's")
)

// installing keeps two threads of a process from taking the same unused bytes.
var installing sync.Mutex

// Install hooks each library that the process has now, and leaves alone what it has hooked before.
// Other threads may be running.
func Install(memory Memory, mappings []process.Mapping) error {
	installing.Lock()
	defer installing.Unlock()
	objects, loaderBias := inLoadOrder(memory, objectsIn(memory, mappings))
	var defined []symbol
	var slots []slot
	for _, o := range objects {
		d, s := o.scan()
		defined, slots = append(defined, d...), append(slots, s...)
	}
	i := slices.IndexFunc(defined, func(s symbol) bool { return s.name == errnoFunction })
	if i < 0 {
		return ErrStatic
	}
	// What is listed before the C library or the loader came with the program, and is never unloaded.
	last := max(slices.Index(objects, defined[i].owner), slices.IndexFunc(objects, func(o *object) bool { return o.bias == loaderBias }))
	code := newUnusedCode(memory, objects[:last+1], stubFor(defined[i].address))
	stub, err := code.place(code.stub)
	if err != nil {
		return err
	}
	// If room runs out, it is the paths that other libraries use which go without.
	slices.SortStableFunc(slots, func(a, b slot) int { return a.rank() - b.rank() })
	for _, s := range slots {
		bound := fixed[uint64](memory, s.at)
		original := bound
		switch {
		case code.has(bound), !isCode(mappings, bound): // it is hooked, or another thread is still loading its object
			continue
		case s.owner.has(bound): // to the code that binds it when it is first called
			original = resolve(s.symbol, defined)
		}
		if original == 0 {
			continue
		}
		f := functions[s.name]
		b, _ := binary.Append(nil, order, entry{Code: entryCode, Stub: stub + 8, Original: original, Role: f.role, First: f.first}) // it has a fixed size
		at, err := code.place(b)
		if errors.Is(err, ErrNoRoom) && s.rank() > 0 {
			continue
		}
		if err == nil {
			err = memory.Replace(s.at, word(bound), word(at))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rank is zero for the functions that rdma-core and the netlink libraries call.
func (s slot) rank() int {
	switch role := functions[s.name].role; {
	case role == Exec:
		return 2
	case role == Path && !slices.Contains([]string{"stat", "stat64", "__xstat", "__xstat64", "opendir"}, s.name):
		return 1
	}
	return 0
}

func word(v uint64) string { return string(order.AppendUint64(nil, v)) }

func isCode(mappings []process.Mapping, addr uint64) bool {
	i := sort.Search(len(mappings), func(i int) bool { return mappings[i].End > addr })
	return i < len(mappings) && mappings[i].Start <= addr && mappings[i].Executable
}

// unusedCode is what is left of the last page of some objects' code. Each piece is filled from its
// start with the stub or entries, which are told from other bytes by their code. So nothing need be
// remembered of a process, or of its children.
type unusedCode struct {
	memory Memory
	stub   []byte
	pieces []*piece
}

type piece struct {
	start uint64
	bytes []byte
	used  int
}

func newUnusedCode(memory Memory, objects []*object, stub []byte) *unusedCode {
	u, page := &unusedCode{memory: memory, stub: stub}, uint64(os.Getpagesize())
	for _, o := range objects {
		loaded := o.segmentsOf(elf.PT_LOAD)
		for i, s := range loaded[:len(loaded)-1] { // the last has the data, but for the kernel's own library
			start := (o.bias + s.Vaddr + s.Memsz + 7) &^ 7
			end := (start + page - 1) &^ (page - 1)
			if elf.ProgFlag(s.Flags)&elf.PF_X == 0 || o.bias+loaded[i+1].Vaddr < end {
				continue
			}
			p := &piece{start: start, bytes: o.read(start, end-start)}
			for n := u.sizeOf(p.bytes); n > 0; n = u.sizeOf(p.bytes[p.used:]) {
				p.used += n
			}
			u.pieces = append(u.pieces, p)
		}
	}
	return u
}

// sizeOf returns that of the stub or the entry which b begins with, or zero.
func (u *unusedCode) sizeOf(b []byte) int {
	switch size := binary.Size(entry{}); {
	case bytes.HasPrefix(b, u.stub):
		return len(u.stub)
	case bytes.HasPrefix(b, entryCode[:]) && len(b) >= size:
		return size
	}
	return 0
}

func (u *unusedCode) has(addr uint64) bool {
	return slices.ContainsFunc(u.pieces, func(p *piece) bool { return addr-p.start < uint64(p.used) })
}

// place returns the address of a copy of b, which it makes if there is none.
func (u *unusedCode) place(b []byte) (addr uint64, err error) {
	for _, p := range u.pieces {
		if i := bytes.Index(p.bytes[:p.used], b); i >= 0 {
			return p.start + uint64(i), nil
		}
	}
	for _, p := range u.pieces {
		if free := p.bytes[p.used:]; len(free) >= len(b) {
			addr = p.start + uint64(p.used)
			err = u.memory.Replace(addr, string(free[:len(b)]), string(b))
			p.used += copy(free, b)
			return addr, err
		}
	}
	return 0, ErrNoRoom
}

// ReplaceConstant puts new, which is as long, in place of old among the constants of a process
// that cannot be hooked. It reports whether new is there.
func ReplaceConstant(memory Memory, mappings []process.Mapping, old, new string) (found bool, err error) {
	for _, o := range objectsIn(memory, mappings) {
		for _, s := range o.segmentsOf(elf.PT_LOAD) {
			if elf.ProgFlag(s.Flags)&elf.PF_W != 0 {
				continue
			}
			at := o.bias + s.Vaddr
			constants := o.read(at, s.Filesz)
			found = found || bytes.Contains(constants, []byte(new))
			for before := range bytes.SplitAfterSeq(constants, []byte(old)) {
				at += uint64(len(before))
				if bytes.HasSuffix(before, []byte(old)) {
					found, err = true, errors.Join(err, memory.Replace(at-uint64(len(old)), old, new))
				}
			}
		}
	}
	return found, err
}
