package wire

import "fmt"

const mask24 = 1<<24 - 1

// A PSN is a packet sequence number. It wraps at 2^24, so two PSNs have a
// distance but no order.
type PSN struct{ n uint32 }

// NewPSN returns the PSN made of the low 24 bits of n.
func NewPSN(n uint32) PSN { return PSN{n & mask24} }

// Uint32 returns p as a number below 2^24.
func (p PSN) Uint32() uint32 { return p.n }

// Add returns the PSN k packets after p; k may be negative.
func (p PSN) Add(k int) PSN { return NewPSN(p.n + uint32(k)) }

// Since returns how far p is ahead of q, in [-2^23, 2^23).
func (p PSN) Since(q PSN) int { return int(int32((p.n-q.n)<<8) >> 8) }

// String returns p in hexadecimal.
func (p PSN) String() string { return fmt.Sprintf("0x%06x", p.n) }
