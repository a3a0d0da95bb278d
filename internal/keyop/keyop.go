// Package keyop holds the argument types and the limits of package mr. Being
// internal, they keep that package's tables for this module.
package keyop

import "fmt"

const (
	// MaxKeys is the most regions and windows that one table holds at a time.
	MaxKeys = 1 << 22
	// MaxPages is the most pages in a fast registration.
	MaxPages = 1024
)

// A Seed decides a table's keys and addresses. It is a struct so that no constant
// converts to it.
type Seed struct{ n uint64 }

// NewSeed returns the seed for n.
func NewSeed(n uint64) Seed { return Seed{n} }

// Uint64 undoes [NewSeed].
func (s Seed) Uint64() uint64 { return s.n }

// A Kind is a kind of key that work requests can change.
type Kind uint8

// The kinds. The windows have the numbers of their types.
const (
	Window1 Kind = 1
	Window2 Kind = 2
	FastReg Kind = 3
)

func (k Kind) String() string {
	if k == FastReg {
		return "fast-registration region"
	}
	return fmt.Sprintf("type %d window", uint8(k))
}

// An Origin is the request behind a change to a key. Its zero value is none.
type Origin struct {
	Op  string // such as "REG_MR"
	ID  uint64
	QPN uint32
}

func (o Origin) String() string { return fmt.Sprintf("%s request %d on QP %#x", o.Op, o.ID, o.QPN) }
