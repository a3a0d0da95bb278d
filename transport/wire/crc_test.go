package wire

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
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

func TestICRCOfAPacketInTwoPieces(t *testing.T) {
	for _, addr := range []string{"192.0.2.1:4791", "[2001:db8::1]:4791"} {
		flow := Flow{netip.MustParseAddrPort(addr), netip.MustParseAddrPort(addr)}
		for _, n := range []int{0, 60, 2052, MaxPayload} {
			p := Packet{Op: WriteOnlyImm, Addr: 1, Imm: 2, Payload: make([]byte, n)}
			whole := p.Append(nil)
			flow.Seal(whole, 7)
			require.Equal(t, le.Uint32(whole[len(whole)-4:]), flow.ICRC(p.AppendHeaders(nil), p.Payload, 7))
		}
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
