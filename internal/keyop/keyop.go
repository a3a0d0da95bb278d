// Package keyop holds the argument types of package mr's key operations. Being
// internal, they keep those operations for this module.
package keyop

import "fmt"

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
