package udp_test

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

var paths = map[string]udp.Config{"native": {}, "no offloads": {DisableOffloads: true}, "portable": {Portable: true}}

func TestPathsTalkToEachOther(t *testing.T) {
	for from, cfgA := range paths {
		for to, cfgB := range paths {
			o := rig.Options{Size: 1 << 20}
			a, b := rig.NewEnd(t, rig.UDP(cfgA), o), rig.NewEnd(t, rig.UDP(cfgB), o)
			rig.Connect(t, a.QP, b.QP)
			a.Post(a.WR(1, verbs.OpWrite, len(a.Buf), b))
			a.Done(1)
			assert.Equal(t, a.Buf, b.Buf, "%s to %s", from, to)
			assert.Zero(t, b.Counter("drop_icrc"))
		}
	}
}

func TestJunkIsCountedAndHarmless(t *testing.T) {
	for name, cfg := range paths {
		t.Run(name, func(t *testing.T) {
			a, b := rig.NewPair(t, rig.UDP(cfg), rig.Options{})
			conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(b.Dev.Addr()))
			require.NoError(t, err)
			defer conn.Close()
			flow := wire.Flow{Src: netip.MustParseAddrPort(conn.LocalAddr().String()), Dst: b.Dev.Addr()}
			packet := func(before, after func([]byte)) []byte {
				p := wire.Packet{Op: wire.SendOnly, PKey: wire.DefaultPKey, DestQP: uint32(b.QP.QPN()), Payload: make([]byte, 8)}
				data := p.Append(nil)
				before(data)
				flow.Seal(data, 0x1234)
				after(data)
				return data
			}
			nothing, want := func([]byte) {}, map[string]uint64{}
			for _, c := range []struct {
				counter string
				data    []byte
			}{
				{"drop_length", nil},
				{"drop_length", make([]byte, 15)},
				{"drop_length", make([]byte, 8000)},
				{"drop_length", packet(func(b []byte) { b[0] = byte(wire.FetchAdd) }, nothing)},
				{"drop_icrc", packet(nothing, func(b []byte) { b[15] ^= 4 })},
				{"drop_version", packet(func(b []byte) { b[1] = 1 }, nothing)},
				{"drop_opcode", packet(func(b []byte) { b[0] = 0x1f }, nothing)},
				{"drop_source", packet(nothing, nothing)},
			} {
				_, err := conn.Write(c.data)
				require.NoError(t, err)
				want[c.counter]++
				b.Await(c.counter, want[c.counter])
			}
			a.Post(a.WR(1, verbs.OpRead, 100, b))
			a.Done(1)
			for counter, n := range want {
				assert.Equal(t, n, b.Counter(counter), counter)
			}
		})
	}
}

func TestReceiveBufferRange(t *testing.T) {
	for name, cfg := range paths {
		for size, good := range map[int]bool{
			math.MinInt: false, -1: false, 0: true, 16<<10 - 1: false, 16 << 10: true, 1 << 30: true, 1<<30 + 1: false, math.MaxInt: false,
		} {
			cfg.ReceiveBuffer = size
			if good {
				a, b := rig.NewPair(t, rig.UDP(cfg), rig.Options{})
				a.Post(a.WR(1, verbs.OpRead, len(a.Buf), b))
				a.Done(1)
				assert.Equal(t, b.Buf, a.Buf, name)
				continue
			}
			_, err := verbs.Open("127.0.0.1:0", &verbs.Config{Network: udp.New(&cfg)})
			assert.ErrorIs(t, err, verbs.ErrInvalid)
			assert.ErrorContains(t, err, fmt.Sprint("ReceiveBuffer is ", size))
		}
	}
}

func TestNilNetwork(t *testing.T) {
	_, err := verbs.Open("127.0.0.1:0", &verbs.Config{Network: (*udp.Network)(nil)})
	assert.ErrorIs(t, err, verbs.ErrInvalid)
	assert.ErrorContains(t, err, "nil *udp.Network")
}

func BenchmarkSendReceive(b *testing.B) {
	for name, cfg := range paths {
		b.Run(name, func(b *testing.B) {
			from, to := rig.NewPair(b, rig.UDP(cfg), rig.Options{Size: 1 << 20})
			wr, wcs := from.WR(1, verbs.OpWrite, len(from.Buf), to), make([]verbs.WC, 1)
			b.SetBytes(int64(len(from.Buf)))
			b.ReportAllocs()
			for b.Loop() {
				if err := from.QP.PostSend(wr); err != nil {
					b.Fatal(err)
				}
				if _, err := from.CQ.Wait(b.Context(), wcs); err != nil || wcs[0].Err() != nil {
					b.Fatal(err, wcs[0].Err())
				}
			}
		})
	}
}
