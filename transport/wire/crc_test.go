package wire

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSumIsCRC32AtEveryLengthAndAlignment(t *testing.T) {
	random, b := rand.New(rand.NewPCG(1, 1)), make([]byte, MaxSize+32)
	for i := range b {
		b[i] = byte(random.Uint32())
	}
	for n := 0; n <= MaxSize; n += 4 {
		data, crc := b[random.IntN(32):][:n], random.Uint32()
		require.Equal(t, crc32.Update(crc, crc32.IEEETable, data), ^sum(^crc, data), "%d bytes", n)
	}
}

func BenchmarkSum(b *testing.B) {
	for _, n := range []int{256, 1024, 4096} {
		for i, f := range []func(uint32, []byte) uint32{sumPortably, sumBlocks} {
			b.Run(fmt.Sprint([]string{"crc32/", "sum/"}[i], n), func(b *testing.B) {
				data, crc := make([]byte, n), uint32(0)
				b.SetBytes(int64(n))
				for b.Loop() {
					crc = f(crc, data)
				}
			})
		}
	}
}
