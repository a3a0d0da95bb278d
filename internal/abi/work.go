// Package abi is what package verbs and the device behind it exchange: queue
// entries, completion entries and QP attributes. The numbers of statuses,
// states and masks are those of libibverbs.
package abi

import (
	"fmt"
	"sync/atomic"

	"github.com/goroce/goroce/mr"
)

// An Op is the operation of a work request.
type Op uint8

// The operations.
const (
	OpSend Op = iota + 1
	OpSendImm
	OpWrite
	OpWriteImm
	OpRead
	OpFetchAdd
	OpCompareSwap
	OpRecv
	OpRecvWriteImm
)

var opNames = [...]string{
	OpSend: "SEND", OpSendImm: "SEND_WITH_IMM", OpWrite: "WRITE", OpWriteImm: "WRITE_WITH_IMM",
	OpRead: "READ", OpFetchAdd: "FETCH_ADD", OpCompareSwap: "COMPARE_SWAP",
	OpRecv: "RECV", OpRecvWriteImm: "RECV_WRITE_WITH_IMM",
}

func (op Op) String() string { return name(opNames[:], op, "Op") }

// Atomic reports whether op is fetch-add or compare-swap.
func (op Op) Atomic() bool { return op == OpFetchAdd || op == OpCompareSwap }

// Fetches reports whether op is answered with data, as READ and atomics are.
func (op Op) Fetches() bool { return op == OpRead || op.Atomic() }

func name[T ~uint8](names []string, v T, typeName string) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprintf("%s(%d)", typeName, uint8(v))
}

// A Status is the outcome of a work request.
type Status uint8

// The statuses.
const (
	Success              Status = 0
	LocalLength          Status = 1
	LocalProtection      Status = 4
	Flushed              Status = 5
	BadResponse          Status = 7
	LocalAccess          Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccess         Status = 10
	RemoteOperation      Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
)

var statusNames = [...]string{
	Success:              "success",
	LocalLength:          "local length error",
	LocalProtection:      "local protection error",
	Flushed:              "work request flushed",
	BadResponse:          "bad response",
	LocalAccess:          "local access error",
	RemoteInvalidRequest: "remote invalid request error",
	RemoteAccess:         "remote access error",
	RemoteOperation:      "remote operation error",
	RetryExceeded:        "retries exceeded",
	RNRRetryExceeded:     "RNR retries exceeded",
}

func (s Status) String() string { return name(statusNames[:], s, "Status") }

// A Fault is a failing status and its cause.
type Fault struct {
	Status Status
	Cause  error
}

// An SGE is one piece of a request's local memory. Its length is not zero.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    mr.Key
}

// A Send is an entry of a send queue.
type Send struct {
	ID        uint64
	Op        Op
	Signaled  bool
	Fence     bool
	Solicited bool
	Length    uint32
	Imm       uint32

	RKey       mr.Key
	RemoteAddr uint64
	Swap       uint64 // or the value to add
	Compare    uint64

	// SGL and Inline have the capacity that the QP was created with. At most
	// one of them is not empty.
	SGL    []SGE
	Inline []byte

	// Fault, if set, fails the request when its turn comes.
	Fault *Fault

	// The requester sets these when it starts the request.
	First   uint64 // the number of its first packet in the life of the QP
	Packets uint32
}

func (w *Send) String() string { return fmt.Sprintf("%v %d", w.Op, w.ID) }

// A Recv is an entry of a receive queue.
type Recv struct {
	ID  uint64
	SGL []SGE
}

// A Source is a work queue as its completions see it.
type Source struct {
	QPN     uint32
	Receive bool
	Context any
	// Polled is the Next of the last completion that the user has taken.
	// The queue's slots up to there are free.
	Polled atomic.Uint32
	// Unpolled counts its completions in the CQ, whose lock guards it.
	Unpolled int
}

// A Completion is an entry of a completion queue.
type Completion struct {
	ID     uint64
	Source *Source
	Next   uint32 // the position in Source after this request
	Status Status
	Op     Op
	HasImm bool
	Length uint32
	Imm    uint32
	Cause  error
}
