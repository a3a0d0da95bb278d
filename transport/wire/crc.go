package wire

import (
	"hash/crc32"
	"math/bits"
)

// sum feeds b, a whole number of words, to the CRC register.
func sum(crc uint32, b []byte) uint32 {
	// The fast ways take multiples of 16 bytes from 64 up.
	if len(b) < 64 {
		return steps(crc, b)
	}
	odd := len(b) % 16
	return sumBlocks(steps(crc, b[:odd]), b[odd:])
}

func sumPortably(crc uint32, b []byte) uint32 { return ^crc32.Update(^crc, crc32.IEEETable, b) }

// byteEffect[k][v] is the register after byte v and k zero bytes.
var byteEffect = func() (t [4][256]uint32) {
	t[0] = *crc32.IEEETable
	for k := 1; k < len(t); k++ {
		for v, crc := range t[k-1] {
			t[k][v] = t[0][byte(crc)] ^ crc>>8
		}
	}
	return t
}()

// step feeds one big-endian word to the CRC register.
func step(crc, word uint32) uint32 {
	crc ^= bits.ReverseBytes32(word)
	return byteEffect[3][byte(crc)] ^ byteEffect[2][byte(crc>>8)] ^ byteEffect[1][byte(crc>>16)] ^ byteEffect[0][crc>>24]
}

func steps(crc uint32, words []byte) uint32 {
	for ; len(words) >= 4; words = words[4:] {
		crc = step(crc, be.Uint32(words))
	}
	return crc
}
