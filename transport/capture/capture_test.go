package capture_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/capture"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// A frame is a packet read back from a file.
type frame struct {
	wire.Flow
	wire.Packet
	at       time.Time
	on       string // its interface
	checksum uint16 // UDP's
	goodICRC bool
}

// onesSum is 0xffff for bytes that include their Internet checksum.
func onesSum(b []byte) uint16 {
	sum := uint32(0)
	for ; len(b) > 0; b = b[2:] {
		sum += uint32(binary.BigEndian.Uint16(b))
		sum = sum&0xffff + sum>>16
	}
	return uint16(sum)
}

// readBack requires complete and correct IP and UDP headers of every packet.
func readBack(t *testing.T, file *bytes.Buffer) (frames []frame) {
	t.Helper()
	r, err := pcapgo.NewNgReader(bytes.NewReader(file.Bytes()), pcapgo.DefaultNgReaderOptions)
	require.NoError(t, err)
	for {
		data, info, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return frames
		}
		require.NoError(t, err)
		require.Len(t, data, info.Length)
		on, err := r.Interface(info.InterfaceIndex)
		require.NoError(t, err)
		f := decodeFrame(t, gopacket.NewPacket(data, on.LinkType, gopacket.Default))
		f.at, f.on = info.Timestamp, on.Name
		frames = append(frames, f)
	}
}

func decodeFrame(t *testing.T, packet gopacket.Packet) (f frame) {
	udp, ok := packet.TransportLayer().(*layers.UDP)
	require.True(t, ok, "%v", packet)
	require.EqualValues(t, 8+len(udp.Payload), udp.Length)
	if ip, ok := packet.NetworkLayer().(*layers.IPv4); ok {
		require.Len(t, packet.Data(), int(ip.Length))
		require.EqualValues(t, 0xffff, onesSum(ip.Contents), "the IP checksum")
		require.Equal(t, layers.IPv4DontFragment, ip.Flags)
		require.Zero(t, ip.Id)
	} else {
		require.Len(t, packet.Data(), 40+int(packet.NetworkLayer().(*layers.IPv6).Length))
	}
	src, dst := packet.NetworkLayer().NetworkFlow().Endpoints()
	pseudo := binary.BigEndian.AppendUint16([]byte{0, 17}, udp.Length)
	require.EqualValues(t, 0xffff, onesSum(slices.Concat(src.Raw(), dst.Raw(), pseudo, udp.Contents, udp.Payload)), "the UDP checksum")

	f.Src = netip.AddrPortFrom(netip.MustParseAddr(src.String()), uint16(udp.SrcPort))
	f.Dst = netip.AddrPortFrom(netip.MustParseAddr(dst.String()), uint16(udp.DstPort))
	id, ok := f.Verify(udp.Payload, 0)
	f.checksum, f.goodICRC = udp.Checksum, ok && id == 0
	if f.goodICRC {
		require.NoError(t, f.Parse(udp.Payload))
	}
	return f
}

func inMemory(t *testing.T, recorder *capture.Network) []frame {
	t.Helper()
	var file bytes.Buffer
	n, err := recorder.WriteTo(&file)
	require.NoError(t, err)
	require.EqualValues(t, file.Len(), n)
	return readBack(t, &file)
}

func recorded(net rig.Net, cfg *capture.Config) (rig.Net, *capture.Network) {
	recorder := capture.New(net.Network, cfg)
	return rig.Net{Network: recorder, Addr: net.Addr}, recorder
}

// everywhere adds IPv6 on the fabric to the usual networks.
func everywhere(t *testing.T, test func(*testing.T, rig.Net)) {
	rig.Unwatched(t, test)
	t.Run("sim6", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, rig.Net{Network: rig.Sim().Network, Addr: "[fd00::1]:0"}) })
	})
}

// exact connects two ends that resend nothing unless it is lost, however slow the host.
func exact(t *testing.T, netA, netB rig.Net) (a, b *rig.End) {
	options := rig.Options{QP: verbs.QPConfig{MTU: verbs.MTU1024}}
	a, b = rig.NewEnd(t, netA, options), rig.NewEnd(t, netB, options)
	for e, peer := range map[*rig.End]*rig.End{a: b, b: a} {
		attr := e.Attr(peer.QP.Endpoint())
		attr.Timeout = 0
		e.Walk(attr, verbs.StateRTS)
	}
	return a, b
}

func write(a, b *rig.End, n int) {
	a.T.Helper()
	a.Post(a.WR(1, verbs.OpWrite, n, b))
	a.Done(1)
}

func TestEachPacketIsWrittenOnceAndWhole(t *testing.T) {
	everywhere(t, func(t *testing.T, bare rig.Net) {
		for _, wrapped := range []string{"both", "requester", "responder"} {
			var file bytes.Buffer
			net, recorder := recorded(bare, &capture.Config{To: &file})
			nets := map[string][2]rig.Net{"both": {net, net}, "requester": {net, bare}, "responder": {bare, net}}[wrapped]
			a, b := exact(t, nets[0], nets[1])
			start, sent := time.Now().Round(0), slices.Clone(a.Buf[:2501])
			write(a, b, len(sent))
			clear(a.Buf) // what is kept must be a copy
			require.NoError(t, recorder.Flush())

			frames := readBack(t, &file)
			require.Len(t, frames, 4, wrapped)
			assert.Equal(t, frames, inMemory(t, recorder), wrapped)
			there, back := wire.Flow{Src: a.Dev.Addr(), Dst: b.Dev.Addr()}, wire.Flow{Src: b.Dev.Addr(), Dst: a.Dev.Addr()}
			var payload []byte
			for i, f := range frames {
				assert.True(t, f.goodICRC, wrapped)
				assert.Equal(t, "wire", f.on)
				assert.WithinRange(t, f.at, start, time.Now())
				assert.Equal(t, []wire.Opcode{wire.WriteFirst, wire.WriteMiddle, wire.WriteLast, wire.Ack}[i], f.Op, wrapped)
				assert.Equal(t, []wire.Flow{there, there, there, back}[i], f.Flow, wrapped)
				payload = append(payload, f.Payload...)
			}
			assert.Equal(t, sent, payload, wrapped)
		}
	})
}

func TestFaultsAreRecorded(t *testing.T) {
	everywhere(t, func(t *testing.T, net rig.Net) {
		net, recorder := recorded(net, nil)
		net, faults := net.Faulty(1)
		options := rig.Options{QP: verbs.QPConfig{Type: verbs.UC}}
		a, b := rig.NewPair(t, net, options)
		for _, do := range []fault.Action{fault.Drop(), fault.Corrupt(), fault.Duplicate()} {
			rule := faults.Add(fault.Rule{Do: do})
			write(a, b, 4096)
			a.Quiet() // the batch has passed the rule
			rule.Remove()
		}
		frames := inMemory(t, recorder)
		require.Len(t, frames, 4)
		for i, f := range frames {
			assert.Equal(t, []string{"dropped", "wire", "wire", "wire"}[i], f.on, "packet %d", i)
			assert.Equal(t, i != 1, f.goodICRC, "packet %d", i)
		}
		assert.Equal(t, a.Buf[:4096], frames[0].Payload)
		assert.Equal(t, frames[2].Packet, frames[3].Packet)
	})
}

func TestKeepBoundsMemoryAndNotTheFile(t *testing.T) {
	for _, c := range []struct{ keep, packets, want int }{{-1, 120, 0}, {0, 4200, 4096}, {1, 120, 1}, {7, 120, 7}, {5000, 120, 120}} {
		var file bytes.Buffer
		net, recorder := recorded(rig.Sim(), &capture.Config{To: &file, Keep: c.keep})
		a, b := exact(t, net, net)
		for i := range c.packets / 2 {
			write(a, b, i%50)
		}
		require.NoError(t, recorder.Flush())
		all := readBack(t, &file)
		require.Len(t, all, c.packets)
		assert.Equal(t, slices.Concat(all[len(all)-c.want:]), inMemory(t, recorder), "Keep %d", c.keep)
	}
}

func TestStandardPort(t *testing.T) {
	everywhere(t, func(t *testing.T, net rig.Net) {
		net, recorder := recorded(net, &capture.Config{StandardPort: true})
		a, b := exact(t, net, net)
		write(a, b, 5)
		frames := inMemory(t, recorder)
		require.Len(t, frames, 2)
		for i, from := range []*rig.End{a, b} {
			assert.Equal(t, wire.Flow{Src: from.Dev.Addr(), Dst: netip.AddrPortFrom(a.Dev.Addr().Addr(), 4791)}, frames[i].Flow)
			assert.True(t, frames[i].goodICRC, "the ICRC covers the port")
		}
	})
}

// Zero means no checksum on IPv4, and is an error on IPv6.
func TestAUDPChecksumOfZeroIsWrittenAsOnes(t *testing.T) {
	net, recorder := recorded(rig.Net{Network: rig.Sim().Network, Addr: "[fd00::1]:5000"}, nil)
	peer := rig.NewPeer(t, net, verbs.Endpoint{Addr: netip.MustParseAddrPort("[fd00::2]:4791"), QPN: 2})
	flow := wire.Flow{Src: peer.Endpoint().Addr, Dst: peer.Target.Addr}
	headers := slices.Concat(flow.Src.Addr().AsSlice(), flow.Dst.Addr().AsSlice(),
		[]byte{0, 17, 0, 28, 5000 >> 8, 5000 & 0xff, 4791 >> 8, 4791 & 0xff, 0, 28})
	p := wire.Packet{Op: wire.SendOnly, PKey: wire.DefaultPKey, DestQP: 2, Payload: make([]byte, 4)}
	for i, b := uint32(0), []byte(nil); len(b) == 0 || onesSum(b) != 0xffff; i++ {
		binary.BigEndian.PutUint32(p.Payload, i)
		b = p.Append(append(b[:0], headers...))
		flow.Seal(b[len(headers):], 0)
	}
	peer.Send(p)
	frames := inMemory(t, recorder)
	require.Len(t, frames, 1)
	assert.EqualValues(t, 0xffff, frames[0].checksum)
}

var errDiskFull = errors.New("disk full")

type smallDisk struct{ room, failures int }

func (d *smallDisk) Write(b []byte) (int, error) {
	n := min(len(b), d.room)
	d.room -= n
	if n < len(b) {
		d.failures++
		return n, errDiskFull
	}
	return n, nil
}

func TestAFailingWriterSparesTheTraffic(t *testing.T) {
	disk := &smallDisk{room: 5000}
	net, recorder := recorded(rig.Sim(), &capture.Config{To: disk})
	a, b := exact(t, net, net)
	for range 20 {
		write(a, b, 1000)
	}
	require.ErrorIs(t, recorder.Flush(), errDiskFull)
	require.ErrorIs(t, recorder.Flush(), errDiskFull)
	assert.Equal(t, 1, disk.failures, "nothing is written after the first error")
	assert.Len(t, inMemory(t, recorder), 40)

	n, err := recorder.WriteTo(&smallDisk{room: 100})
	require.ErrorIs(t, err, errDiskFull)
	assert.EqualValues(t, 100, n)
}

func TestWithoutPackets(t *testing.T) {
	_, recorder := recorded(rig.Sim(), nil)
	assert.NoError(t, recorder.Flush())
	assert.Empty(t, inMemory(t, recorder))
	assert.Empty(t, recorder.Ladder(10))
}

func TestNilArguments(t *testing.T) {
	for _, recorder := range []*capture.Network{nil, {}, capture.New(nil, nil)} {
		_, opening := verbs.Open("10.0.0.1", &verbs.Config{Network: recorder})
		_, writing := recorder.WriteTo(io.Discard)
		for _, err := range []error{opening, writing, recorder.Flush()} {
			assert.ErrorIs(t, err, verbs.ErrInvalid)
		}
		assert.ErrorContains(t, writing, "inner")
		assert.ErrorContains(t, recorder.Flush(), "inner")
		if recorder == nil {
			assert.ErrorContains(t, opening, "Network is a nil *capture.Network")
		} else {
			assert.ErrorContains(t, opening, "inner")
		}
		assert.Empty(t, recorder.Ladder(1))
	}
	_, recorder := recorded(rig.Sim(), &capture.Config{Keep: math.MaxInt})
	_, err := recorder.WriteTo(nil)
	assert.ErrorIs(t, err, verbs.ErrInvalid)
	assert.ErrorContains(t, err, "writer")

	for name, layer := range map[string]gopacket.DecodingLayer{"RoCE": (*capture.RoCE)(nil), "CM": (*capture.CM)(nil)} {
		assert.ErrorContains(t, layer.DecodeFromBytes(make([]byte, 256), nil), name+" to decode into is nil")
		assert.Equal(t, gopacket.LayerTypePayload, layer.NextLayerType())
	}
}
