package rsocket_test

import (
	"encoding/binary"
	"io"
	"math"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// The peer in this file shares no code with the package, so it pins the format.

const (
	update     = 4 << 29
	disconnect = 7 << 29
	keepAlive  = 7<<29 | 1
	shutdown   = 7<<29 | 2
)

type span struct {
	Addr   uint64
	Key    verbs.Key
	Length uint32
}

type hello struct {
	Version, Flags uint8
	Credits        uint16
	_              [3]byte
	IOMaps         uint8
	Table, Buffer  span
}

func encode(t testing.TB, order binary.ByteOrder, v any) []byte {
	b, err := binary.Append(nil, order, v)
	require.NoError(t, err)
	return b
}

// A peer speaks the protocol by hand. Its memory is its table, from tableAt on, its
// buffers, and what it sends.
type peer struct {
	*rig.End
	link         *cm.Conn
	mine, theirs hello
}

const (
	tableAt    = 0
	buffersAt  = 1 * kib
	outgoingAt = 32 * kib
	// half is of the receive buffer at the other end.
	half = 2 * kib
)

var smallBuffers = &rsocket.Config{ReceiveBuffer: 2 * half}

func newPeer(t *testing.T, n rig.Net) *peer {
	p := &peer{End: rig.NewEnd(t, n, rig.Options{QP: verbs.QPConfig{MaxSendWR: 64, MaxInline: 32}})}
	p.mine = hello{Version: 1, Credits: 8, Table: p.span(tableAt, 2), Buffer: p.span(buffersAt, 100)}
	require.NoError(t, p.QP.Init())
	for range 32 {
		p.Recv(0)
	}
	return p
}

func (p *peer) span(offset, length int) span {
	return span{p.MR.Addr() + uint64(offset), p.MR.RKey(), uint32(length)}
}

func (p *peer) params() *cm.Params { return &cm.Params{Data: encode(p.T, binary.BigEndian, p.mine)} }

func (p *peer) connect(s *site) (err error) {
	to := cm.Addr{Device: s.server.Addr(), Port: uint16(s.l.Addr().(*net.TCPAddr).Port)}
	p.link, err = cm.Connect(p.T.Context(), p.QP, to, p.params())
	if err == nil {
		_, err = binary.Decode(p.link.PeerParams().Data, binary.BigEndian, &p.theirs)
	}
	return err
}

// join connects to s, takes the first update, and returns the other end.
func (p *peer) join(s *site) *rsocket.Conn {
	require.NoError(p.T, p.connect(s))
	p.expect(update|uint32(p.theirs.Credits), 16, "the second half of the buffer is offered at once")
	return s.accept()
}

func (p *peer) expect(imm uint32, length int, why string) {
	p.T.Helper()
	wc := p.Done(0)
	require.Equal(p.T, []any{verbs.OpRecvWriteImm, imm, length}, []any{wc.Op, wc.Imm, int(wc.ByteLen)}, why)
}

func (p *peer) expectSilence() {
	p.T.Helper()
	time.Sleep(time.Second)
	p.Quiet()
}

func (p *peer) data(imm uint32, offset, length int) verbs.SendWR {
	to := p.theirs.Buffer
	return verbs.SendWR{Op: verbs.OpWriteImm, Imm: imm, SGL: p.SGL(outgoingAt, length), RemoteAddr: to.Addr + uint64(offset), RKey: to.Key}
}

// bare has no address, as Linux's have none that is valid.
func bare(imm uint32) verbs.SendWR { return verbs.SendWR{Op: verbs.OpWriteImm, Imm: imm} }

func (p *peer) offer(limit uint32, entry int, s span) verbs.SendWR {
	to := p.theirs.Table
	return verbs.SendWR{
		Op: verbs.OpWriteImm, Flags: verbs.SendInline, Imm: update | limit,
		SGL: []verbs.SGE{{Data: encode(p.T, binary.LittleEndian, s)}}, RemoteAddr: to.Addr + 16*uint64(entry), RKey: to.Key,
	}
}

func TestOffersSuitThePeersByteOrderAndTable(t *testing.T) {
	const bigEndian, hasIOMap = 1, 2
	for _, c := range []struct {
		flags   uint8
		order   binary.ByteOrder
		entries uint32
	}{{0, binary.LittleEndian, 2}, {bigEndian, binary.BigEndian, 2}, {hasIOMap, binary.LittleEndian, 3}} {
		simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
			p := newPeer(t, n)
			p.mine.Flags, p.mine.IOMaps, p.mine.Table.Length = c.flags, c.flags&hasIOMap, c.entries
			conn := p.join(newSite(t, n, smallBuffers))
			first := p.theirs.Buffer
			require.Equal(t, hello{Version: 1, Credits: 20, Table: p.theirs.Table, Buffer: span{first.Addr, first.Key, half}}, p.theirs)
			require.EqualValues(t, 2, p.theirs.Table.Length)

			for i := range 5 {
				want := span{first.Addr + uint64((i+1)%2*half), first.Key, half}
				require.Equal(t, encode(t, c.order, want), p.Buf[tableAt+(i+1)%int(c.entries)*16:][:16])
				p.Post(p.data(half, i%2*half, half))
				expect(t, conn, p.Buf[outgoingAt:][:half-1])
				p.expectSilence() // a byte is unread
				expect(t, conn, p.Buf[outgoingAt+half-1:][:1])
				p.expect(update|uint32(20+i+1), 16, "the half has been read")
			}
		})
	}
}

func TestWriterKeepsToItsCreditsAndOffers(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		p := newPeer(t, n)
		p.mine.Credits = 2
		conn := p.join(newSite(t, n, nil))
		data := random(1000, 1)
		written := begin(func() error { _, err := conn.Write(data); return err })
		p.expect(100, 100, "the first buffer takes no more")
		p.expectSilence()
		p.Post(p.offer(2, 1, p.span(buffersAt+100, 300)), p.offer(2, 0, p.span(buffersAt+400, 5000)))
		p.expect(300, 300, "offers are used in turn")
		p.expectSilence()              // there is room, but no credit
		p.Post(bare(update | 0x10003)) // Linux lets the sum carry into bit 16
		p.expect(600, 600, "an update gives the limit, and not an increment")
		require.NoError(t, written())
		assert.Equal(t, data, p.Buf[buffersAt:][:len(data)])

		require.NoError(t, conn.CloseWrite())
		p.expect(shutdown, 0, "control messages need no credit")
		require.NoError(t, conn.Close())
		p.expect(disconnect, 0, "this comes before the connection manager's")
		<-p.link.Context().Done()
	})
}

func TestOnlyAControlMessageEndsTheStream(t *testing.T) {
	for imm, want := range map[uint32]error{disconnect: io.EOF, shutdown: io.EOF, keepAlive: syscall.ECONNRESET} {
		simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
			p := newPeer(t, n)
			conn := p.join(newSite(t, n, nil))
			linuxKeepAlive := verbs.SendWR{Op: verbs.OpWrite}
			p.Post(linuxKeepAlive, p.data(10, 0, 10), bare(imm))
			synctest.Wait()
			require.NoError(t, p.link.Disconnect(t.Context()))
			synctest.Wait()
			expect(t, conn, p.Buf[outgoingAt:][:10])
			require.ErrorIs(t, readError(conn), want)
		})
	}
}

func TestLingeringIsBoundedWhenThePeerPostsNoReceive(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		p := newPeer(t, n)
		p.Move(verbs.StateReset)
		s := newSite(t, n, &rsocket.Config{Timeout: 2 * time.Second})
		require.NoError(t, p.connect(s))
		start := time.Now()
		require.NoError(t, s.accept().Close())
		<-p.link.Context().Done()
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestPeerThatBreaksTheProtocolIsReset(t *testing.T) {
	type wrs = []verbs.SendWR
	for want, misdeed := range map[string]func(p *peer) wrs{
		"announced 11 bytes and wrote 10":       func(p *peer) wrs { return wrs{p.data(11, 0, 10)} },
		"announced 536870911 bytes and wrote 0": func(p *peer) wrs { return wrs{bare(1<<29 - 1)} },
		"announced 0 bytes":                     func(p *peer) wrs { return wrs{bare(0)} },
		"wrote 2049 bytes where 2048":           func(p *peer) wrs { return wrs{p.data(half+1, 0, half+1)} },
		"wrote 1 bytes where 0": func(p *peer) wrs {
			return wrs{p.data(half, 0, half), p.data(half, half, half), p.data(1, 0, 1)}
		},
		"after the end of its stream": func(p *peer) wrs { return wrs{bare(shutdown), p.data(1, 0, 1)} },
		"changed 8 credits of 8 to 9": func(p *peer) wrs { return wrs{bare(update | 9)} },
		"changed 8 credits of 8 to 7": func(p *peer) wrs { return wrs{bare(update | 7)} },
		"0x20000001 is unknown":       func(p *peer) wrs { return wrs{p.data(1<<29|1, 0, 1)} },
		"0xc0000000 is unknown":       func(p *peer) wrs { return wrs{bare(6 << 29)} }, // an iomap, with no table for it
		"0xe0000003 is unknown":       func(p *peer) wrs { return wrs{bare(7<<29 | 3)} },
		"came with 5 bytes":           func(p *peer) wrs { return wrs{p.data(disconnect, 0, 5)} },
		"used a SEND":                 func(p *peer) wrs { return wrs{{Op: verbs.OpSendImm, Imm: disconnect}} },
		"table entry of 15 bytes":     func(p *peer) wrs { return wrs{p.data(update|8, 0, 15)} },
		"buffer of 0 bytes at 0x1":    func(p *peer) wrs { return wrs{p.offer(8, 1, span{Addr: 1})} },
		"buffer of 0 bytes at 0x0":    func(p *peer) wrs { return wrs{p.offer(8, 0, p.mine.Buffer)} }, // the wrong entry
		"buffer of 2 bytes at 0xffff": func(p *peer) wrs { return wrs{p.offer(8, 1, span{math.MaxUint64, 1, 2})} },
		"was not full":                func(p *peer) wrs { return wrs{p.offer(8, 1, p.mine.Buffer), p.offer(8, 0, p.mine.Buffer)} },
		// The device refuses these.
		"local access error": func(p *peer) wrs { return wrs{p.data(1, 2*half, 1)} },
		"local length error": func(p *peer) wrs { return wrs{{Op: verbs.OpSend, SGL: p.SGL(0, 1)}} },
	} {
		t.Run(want, func(t *testing.T) {
			simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
				s, p := newSite(t, n, smallBuffers), newPeer(t, n)
				a, b := s.pair()
				conn := p.join(s)
				synctest.Wait()
				p.Post(misdeed(p)...)
				time.Sleep(time.Second)
				require.Error(t, p.link.Context().Err(), "it is reset with no call by the program")
				requireOpError(t, readError(conn), "read", syscall.ECONNRESET, want)
				requireOpError(t, writeError(conn, 1), "write", syscall.ECONNRESET)

				write(t, a, []byte("unharmed"))
				expect(t, b, []byte("unharmed"))
			})
		})
	}
}

// Credits come back as fast as messages arrive, unless the send queue is full.
func TestPeerThatSendsWithoutACreditIsReset(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
		p := newPeer(t, n)
		p.mine.Credits = 100
		conn := p.join(newSite(t, n, nil))
		faults.Add(fault.Rule{Match: fault.Match{From: p.Dev.Addr(), Kind: fault.Ack}, Do: fault.Drop()})
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		for writeError(conn, 1) == nil {
			continue
		}
		granted := int(p.theirs.Credits)
		for i := range granted {
			p.Post(p.data(1, i, 1))
		}
		time.Sleep(time.Second)
		require.NoError(t, p.link.Context().Err())
		p.Post(p.data(1, granted, 1))
		time.Sleep(time.Second)
		require.Error(t, p.link.Context().Err())
		requireOpError(t, readError(conn), "read", syscall.ECONNRESET, "without a credit")
	})
}

func TestOfferOfMemoryThatIsNotThere(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, n rig.Net) {
		p := newPeer(t, n)
		conn := p.join(newSite(t, n, nil))
		p.Post(p.offer(8, 1, span{p.MR.Addr(), p.MR.RKey().Next(), math.MaxUint32}))
		requireOpError(t, writeError(conn, 1024*kib), "write", syscall.ECONNRESET)
	})
}

func TestPeerCannotReachAnotherConnection(t *testing.T) {
	rig.Everywhere(t, func(t *testing.T, n rig.Net) {
		s, honest, thief := newSite(t, n, nil), newPeer(t, n), newPeer(t, n)
		conn, thiefs := honest.join(s), thief.join(s)
		wr := honest.data(10, 0, 10)
		wr.Flags = verbs.SendSignaled
		honest.Post(wr)
		honest.Done(0)

		thief.theirs = honest.theirs
		thief.Post(thief.data(10, 0, 10))
		requireOpError(t, readError(thiefs), "read", syscall.ECONNRESET)
		expect(t, conn, honest.Buf[outgoingAt:][:10])
	})
}

// This is for the race detector.
func TestPeerThatKeepsWritingItsOffer(t *testing.T) {
	inRealTime(t, func(t *testing.T, n rig.Net) {
		p := newPeer(t, n)
		conn := p.join(newSite(t, n, nil))
		written := begin(func() error { return writeError(conn, 300) })
		wr := p.offer(8, 1, p.span(buffersAt+100, 200))
		p.Post(wr)
		wr.Op = verbs.OpWrite
		for p.QP.PostSend(wr) == nil {
			continue // until the queue is full
		}
		require.NoError(t, written())
		p.expect(100, 100, "the first buffer")
		p.expect(200, 200, "the offer, once")
	})
}

var badHellos = map[string]func(*hello){
	"version is 0":          func(h *hello) { *h = hello{} },
	"version is 2":          func(h *hello) { h.Version = 2 },
	"no credits":            func(h *hello) { h.Credits = 0 },
	"table has 1 entries":   func(h *hello) { h.Table.Length = 1 },
	"2 entries at 0xffff":   func(h *hello) { h.Table.Addr = math.MaxUint64 - 20 },
	"buffer of 0 bytes":     func(h *hello) { h.Buffer.Length = 0 },
	"100 bytes at 0xffffff": func(h *hello) { h.Buffer.Addr = math.MaxUint64 - 20 },
}

func TestClientWithBadPrivateDataIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		s := newLimitedSite(t, n, nil, oneConnection)
		for want, spoil := range badHellos {
			p := newPeer(t, n)
			spoil(&p.mine)
			err := p.connect(s)
			assert.ErrorIs(t, err, cm.ErrRejected)
			assert.ErrorContains(t, err, want)
		}
		a, b := s.pair()
		assert.Equal(t, a.LocalAddr(), b.RemoteAddr())
	})
}

func TestServerWithBadPrivateDataIsReset(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, _ *fault.Network) {
		dev := openDevice(t, n, oneConnection)
		for want, spoil := range badHellos {
			p := newPeer(t, n)
			spoil(&p.mine)
			l, err := cm.Listen(p.Dev, 80, nil)
			require.NoError(t, err)
			dialed := begin(func() error {
				_, err := rsocket.Dial(t.Context(), dev, ":80", &rsocket.Config{PeerUDPPort: p.Dev.Addr().Port()})
				return err
			})
			r, err := l.Next(t.Context())
			require.NoError(t, err)
			link, err := r.Accept(p.QP, p.params())
			require.NoError(t, err)
			requireOpError(t, dialed(), "dial", syscall.ECONNRESET, want)
			<-link.Context().Done()
		}
	})
}

func TestWriteWrapsAroundTheSendBuffer(t *testing.T) {
	simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
		const ring = 4 * kib
		p := newPeer(t, n)
		p.mine.Buffer.Length = 2 * ring
		conn := p.join(newSite(t, n, &rsocket.Config{SendBuffer: ring}))
		faults.Add(fault.Rule{Match: fault.Match{Kind: fault.Ack}, Do: fault.Delay(time.Millisecond)})
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(time.Minute)))
		data := random(ring+999, 1)
		write(t, conn, data[:ring-1])
		write(t, conn, data[ring-1:])
		p.expect(ring-1, ring-1, "the first Write")
		p.expect(1, 1, "the last byte of the buffer")
		p.expect(999, 999, "the rest spends one credit, and not one for each byte")
		assert.Equal(t, data, p.Buf[buffersAt:][:len(data)])
	})
}
