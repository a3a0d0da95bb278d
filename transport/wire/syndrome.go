package wire

import (
	"fmt"
	"time"
)

// A Syndrome is the verdict in an acknowledgement: an ACK with a credit count,
// a "receiver not ready" NAK with a delay, or a NAK with a reason.
type Syndrome uint8

// The syndromes without a parameter.
const (
	// PlainACK acknowledges without a credit count. Zero would also be an ACK,
	// but one that says no receive is posted.
	PlainACK          Syndrome = 0x1f
	NAKSequence       Syndrome = 0x60
	NAKInvalidRequest Syndrome = 0x61
	NAKAccess         Syndrome = 0x62
	NAKOperational    Syndrome = 0x63
)

// RNR returns the "receiver not ready" NAK that asks for the delay with the
// code in the low five bits of timer.
func RNR(timer uint8) Syndrome { return Syndrome(0x20 | timer&0x1f) }

// IsACK reports whether s is an ACK, with any credit count.
func (s Syndrome) IsACK() bool { return s>>5 == 0 }

// IsRNR reports whether s is a "receiver not ready" NAK.
func (s Syndrome) IsRNR() bool { return s>>5 == 1 }

// Delay returns how long an RNR NAK asks the requester to wait, and zero for any
// other syndrome.
func (s Syndrome) Delay() time.Duration {
	if !s.IsRNR() {
		return 0
	}
	const unit = 10 * time.Microsecond
	code := s & 0x1f
	switch code {
	case 0:
		code = 32 // the longest delay, 655.36 ms
	case 1:
		return unit
	}
	// Even codes double every second step; odd ones lie halfway between.
	return time.Duration(2+code&1) * unit << (code/2 - 1)
}

// String returns s in words.
func (s Syndrome) String() string {
	switch {
	case s.IsACK():
		return "ACK"
	case s.IsRNR():
		return fmt.Sprintf("RNR NAK (%v)", s.Delay())
	case s == NAKSequence:
		return "NAK (sequence)"
	case s == NAKInvalidRequest:
		return "NAK (invalid request)"
	case s == NAKAccess:
		return "NAK (remote access)"
	case s == NAKOperational:
		return "NAK (remote operation)"
	}
	return fmt.Sprintf("syndrome %#02x", uint8(s))
}
