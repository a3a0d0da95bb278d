// Package guard turns the fault of an access to registered memory into an error. A
// card pins what is registered. We cannot, so a program may unmap it, protect it or
// truncate the file behind it, and a peer's next packet would end the process.
package guard

import (
	"fmt"
	"runtime/debug"

	"github.com/goroce/goroce/internal/errs"
)

// pageSize divides that of every system.
const pageSize = 4096

// Each of these notes that it has got to its end, which spares it the call of recover.

// Do calls f, which a fault cuts short.
func Do(f func()) (err error) {
	before, done := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if !done {
			err = faultOf(recover())
		}
	}()
	f()
	done = true
	return nil
}

// Copy is the built-in copy. After a fault it may have done part.
func Copy(dst, src []byte) (err error) {
	before, done := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if !done {
			err = faultOf(recover())
		}
	}()
	copy(dst, src)
	done = true
	return nil
}

// Readable tests each page of b.
func Readable(b []byte) error {
	return Do(func() { touch(b) })
}

// touch returns what it has read, or the compiler would drop the reads. They are not
// the program's, so the race detector must not see them.
//
//go:norace
//go:noinline
func touch(b []byte) (sum byte) {
	for i := 0; i < len(b); i += pageSize {
		sum += b[i] + b[min(i+pageSize, len(b))-1]
	}
	return sum
}

// faultOf takes the result of recover, and passes on any panic but that of a fault.
func faultOf(recovered any) error {
	fault, ok := recovered.(interface{ Addr() uintptr })
	switch {
	case recovered == nil: // the goroutine is exiting
		return nil
	case !ok:
		panic(recovered)
	}
	return errs.Fault.Errorf("the memory at pointer %#x is unmapped, protected, or beyond the end of its file", fault.Addr())
}

// Probe tests that b can be read and, if write is set, written. It changes nothing.
// It looks at every page up to 64 KiB, and else at 17 from the first to the last:
// touching them all would make the system allocate those that are still unused.
func Probe(b []byte, write bool) error {
	const mostSteps = 16
	step := max(pageSize, len(b)/mostSteps+1)
	for at := 0; len(b) > 0; at += step {
		at = min(at, len(b)-1)
		if write && !writable(&b[at]) {
			return errs.Fault.Errorf("byte %d of the buffer is read-only or not mapped, and the rights include LocalWrite", at)
		}
		if err := Readable(b[at:][:1]); err != nil {
			return fmt.Errorf("byte %d of the buffer: %w", at, err)
		}
		if at == len(b)-1 {
			break
		}
	}
	return nil
}
