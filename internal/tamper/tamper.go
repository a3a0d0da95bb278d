// Package tamper is the contract between a device's engine and package verbstest:
// faults above the wire, for audited devices alone. Every method takes the link's lock.
package tamper

import (
	"sync/atomic"

	"github.com/goroce/goroce/internal/abi"
)

// A Device is what a test can do to a device.
type Device interface {
	// SetHolding sets whether requests wait in their send queues until they are
	// permitted. Those that the engine has seen already go on.
	SetHolding(holding bool)
	// SetDown sets whether the port loses all packets, and reports whether that is a change.
	SetDown(down bool) (changed bool)
	// Outstanding describes the requests that have not completed, and what each waits for.
	Outstanding() []string
}

// A QP is what a test can do to a QP.
type QP interface {
	// Permit lets n more of the QP's requests start, posted already or not. It
	// reports whether the device holds work back.
	Permit(n int) (holding bool)
	// Force makes the oldest request with an ID, or else the next, fail with status.
	// It reports false, and does nothing, if that request is under way behind another.
	Force(receive bool, id uint64, status abi.Status, fired *atomic.Bool) (ok bool)
	// Fail moves the QP to ERR, unless it is in RESET.
	Fail(cause error)
}
