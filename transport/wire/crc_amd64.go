//go:build !purego

package wire

import (
	"hash/crc32"
	"math/bits"

	"golang.org/x/sys/cpu"
)

// Package hash/crc32 multiplies 128 bits at a time unless it has AVX-512. Most
// processors since 2020 can multiply 256, which BenchmarkSum shows to be nearly
// twice as fast on one without AVX-512. The sum is a fifth of what each side of a bulk transfer does.

// fold returns sixteen bytes that leave a zero register as b leaves crc. b has at
// least 128 bytes, and a multiple of 16.
//
//go:noescape
func fold(crc uint32, b []byte, k *[3][2]uint64) (lo, hi uint64)

// extendedFeatures asks CPUID, since package cpu reports VPCLMULQDQ only beside AVX-512.
func extendedFeatures() (ecx uint32)

var canFold = cpu.X86.HasAVX2 && cpu.X86.HasPCLMULQDQ && extendedFeatures()&(1<<10) != 0

// strides move 128 bits forward by 128, 32 and 16 bytes.
var strides = [3][2]uint64{stride(128), stride(32), stride(16)}

// stride returns a multiplier for each half. The product of two reflected numbers
// comes out one bit short, which the shift makes up for.
func stride(bytes int) [2]uint64 {
	power := func(n int) uint64 {
		p := uint32(1 << 31)
		for range n {
			p = p>>1 ^ crc32.IEEE&-(p&1)
		}
		return uint64(p) << 1
	}
	return [2]uint64{power(8*bytes + 32), power(8*bytes - 32)}
}

func sumBlocks(crc uint32, b []byte) uint32 {
	if !canFold || len(b) < 512 {
		return sumPortably(crc, b)
	}
	lo, hi := fold(crc, b, &strides)
	lo, hi = bits.ReverseBytes64(lo), bits.ReverseBytes64(hi)
	return step(step(step(step(0, uint32(lo>>32)), uint32(lo)), uint32(hi>>32)), uint32(hi))
}
