package rsocket_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/transport/fault"
	"github.com/goroce/goroce/verbs"
)

// FuzzPeer plays a script against a Conn. Each four bytes are a call by its program,
// or a message from a peer that keeps to the protocol except when told not to.
//
// Until the peer cheats, both streams must be exact. After that, calls must still
// return in time, with an error that a socket could give, and Read must not make
// up bytes. Whatever has happened, the listener serves the next client.
func FuzzPeer(f *testing.F) {
	for seed := range 12 {
		script := make([]byte, 4*120)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(script) // never fails
		f.Add([]byte(nil), script)
	}
	for _, garble := range [][]byte{{3}, {0, 1}, {0, 0, 0xff, 0xf7}, {19: 1}, {36: 0xff}} {
		f.Add(garble, []byte{5, 1, 200, 0, 0, 1, 200, 0, 3, 1, 200, 0, 5, 1, 200, 0})
	}
	for _, how := range []byte{0, 1, 2, 3, 4, 5, 6, 7, 4 << 5, 4<<5 | 1, 6 << 5, 7<<5 | 1} {
		f.Add([]byte(nil), []byte{63, how, 32, 0, 3, 3, 0, 8, 5, 3, 0, 8}) // cheat, read, write
	}
	f.Fuzz(func(t *testing.T, garble, script []byte) {
		simulate(t, func(t *testing.T, n rig.Net, faults *fault.Network) {
			s := newSite(t, n, &rsocket.Config{ReceiveBuffer: 2 * half, SendBuffer: 4 * kib, Timeout: 10 * time.Second})
			if d := startDuel(t, n, s, garble); d != nil {
				d.faults = faults
				for step := range slices.Chunk(script[:min(len(script), 1000)&^3], 4) {
					d.step(step[0], step[1], binary.LittleEndian.Uint16(step[2:]))
					d.settle()
				}
				d.finish()
			}
			a, b := s.pair()
			write(t, a, []byte("unharmed"))
			expect(t, b, []byte("unharmed"))
		})
	})
}

// A duel is a Conn and its peer.
type duel struct {
	*peer
	conn   *rsocket.Conn
	faults *fault.Network
	noAcks *fault.Handle

	cheated bool // from here on the streams may be garbled or cut off
	doomed  bool // and in a way that the Conn cannot miss
	ended   bool // a side has closed, or shut down

	// From the peer.
	sent, read   []byte
	count, limit uint16 // data messages
	halves       int    // that the Conn has offered

	// To the peer.
	written, got []byte
	taken        uint16 // data messages
	offers       int    // of the two buffers, in turn
}

const offerSize = 3 * kib

// startDuel returns nil if the hello, with the bits of garble flipped, is refused.
func startDuel(t *testing.T, n rig.Net, s *site, garble []byte) *duel {
	d := &duel{peer: newPeer(t, n), halves: 1, offers: 1}
	d.mine.Buffer.Length = offerSize
	b := encode(t, binary.BigEndian, d.mine)
	for i, bits := range garble[:min(len(garble), len(b))] {
		b[i] ^= bits
		d.cheated = d.cheated || bits != 0
	}
	_, err := binary.Decode(b, binary.BigEndian, &d.mine)
	require.NoError(t, err)
	if err := d.connect(s); err != nil {
		require.True(t, d.cheated, "%v", err)
		require.ErrorContains(t, err, "broke the rsockets protocol")
		return nil
	}
	d.conn, d.limit = s.accept(), d.theirs.Credits
	d.settle()
	return d
}

func (d *duel) step(action, a byte, b uint16) {
	size := 1 + int(b)%[]int{4, 64, 300, 3 * half}[a%4]
	action %= 64
	switch {
	case action == 63:
		d.cheat(a, b)
	case action == 62 && a < 128:
		d.end(a)
	case action%8 < 3:
		d.sendData(size)
	case action%8 < 5:
		d.callRead(size)
	case action%8 < 6:
		d.callWrite(size)
	case action%8 < 7:
		d.grant()
	case a%2 == 0:
		d.send(bare(keepAlive))
	default:
		d.toggleAcks()
	}
}

// toggleAcks stops the peer's ACKs, which fills the Conn's send queue, or lets them go.
func (d *duel) toggleAcks() {
	if d.noAcks == nil {
		d.noAcks = d.faults.Add(fault.Rule{Match: fault.Match{From: d.Dev.Addr(), Kind: fault.Ack}, Do: fault.Drop()})
		return
	}
	d.noAcks.Remove()
	d.noAcks = nil
}

func (d *duel) send(wr verbs.SendWR) (posted bool) {
	wr.Flags |= verbs.SendSignaled
	err := d.QP.PostSend(wr)
	if err != nil {
		require.ErrorIs(d.T, err, verbs.ErrQueueFull)
		d.cheated = true
	}
	return err == nil
}

func (d *duel) sendData(n int) {
	at := len(d.sent)
	n = min(n, d.halves*half-at, half-at%half)
	if n > 0 && d.count != d.limit {
		d.count++
		wr := d.data(uint32(n), at%(2*half), n)
		from := outgoingAt + at%(8*kib)
		wr.SGL, d.sent = d.SGL(from, n), append(d.sent, d.Buf[from:][:n]...)
		d.send(wr)
	}
}

// grant returns credits, and a buffer if one is full.
func (d *duel) grant() {
	limit := uint32(d.taken + d.mine.Credits)
	if d.offers > len(d.got)/offerSize+1 {
		d.send(bare(update | limit))
		return
	}
	d.send(d.offer(limit, d.offers%2, d.span(buffersAt+d.offers%2*offerSize, offerSize)))
	d.offers++
}

func (d *duel) cheat(a byte, b uint16) {
	d.cheated = true
	n, kind := int(b)%(2*half+2), uint32(a)>>5<<29
	switch a % 8 {
	case 0:
		imm := kind | uint32(b)>>(b%16)
		d.doomed = d.send(bare(imm)) && kind != update && (imm < disconnect || imm > shutdown) || d.doomed
	case 1:
		d.sent = append(d.sent, make([]byte, n)...)
		d.send(d.data(kind|uint32(n), int(b>>12), n))
	case 2: // more than is on offer, or in the wrong place
		d.sent = append(d.sent, make([]byte, n)...)
		d.send(d.data(uint32(n), 0, n))
	case 3:
		d.send(d.offer(uint32(d.taken+d.mine.Credits), int(b%3), span{-uint64(b >> 2 % 4), d.MR.RKey(), -uint32(b >> 4 % 4)}))
	case 4:
		d.send(d.offer(uint32(d.taken+b%16), int(a>>3%2), d.span(buffersAt, int(b>>4))))
	case 5: // over the table or the ring, without a message
		wr := []verbs.SendWR{d.data(0, 0, n), d.offer(0, int(b%2), span{uint64(b), verbs.Key(b), uint32(b)})}[a>>3%2]
		wr.Op = verbs.OpWrite
		d.send(wr)
	case 6:
		wr := d.data(uint32(b), 0, 8*int(b%2))
		wr.Op, wr.InvalidateKey = []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpSendInv}[a>>3%3], wr.RKey
		d.doomed = d.send(wr) || d.doomed
	case 7: // without waiting for credits
		for range b % 40 {
			d.sent = append(d.sent, 0)
			d.send(d.data(1, 0, 1))
		}
	}
}

func (d *duel) end(how byte) {
	d.ended = true
	switch how % 5 {
	case 0:
		d.send(bare(shutdown))
	case 1:
		d.send(bare(disconnect))
	case 2:
		require.NoError(d.T, d.link.Close())
	case 3:
		d.checkError(d.conn.CloseWrite())
	case 4:
		d.checkError(d.conn.Close())
	}
}

const callTime = 5 * time.Millisecond

// call gives f a deadline, and holds it to that.
func (d *duel) call(f func() error) {
	start := time.Now()
	d.checkError(d.conn.SetDeadline(start.Add(callTime)))
	d.checkError(f())
	require.LessOrEqual(d.T, time.Since(start), callTime)
}

func (d *duel) callRead(n int) {
	d.call(func() error {
		b := make([]byte, n)
		n, err := d.conn.Read(b)
		require.NotEqual(d.T, n == 0, err == nil, "%d bytes and %v", n, err)
		d.read = append(d.read, b[:n]...)
		require.LessOrEqual(d.T, len(d.read), len(d.sent), "Read has returned more than was sent")
		require.True(d.T, d.cheated || bytes.HasPrefix(d.sent, d.read), "Read has returned other bytes than were sent")
		return err
	})
}

func (d *duel) callWrite(n int) {
	d.call(func() error {
		b := random(n, uint64(len(d.written)))
		n, err := d.conn.Write(b)
		require.True(d.T, n == len(b) || err != nil, "%d of %d bytes and %v", n, len(b), err)
		d.written = append(d.written, b[:n]...)
		return err
	})
}

func (d *duel) checkError(err error) {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	require.True(d.T, d.cheated || d.ended, "both sides have kept to the protocol: %v", err)
	if !errors.Is(err, io.EOF) {
		require.ErrorAs(d.T, err, new(*net.OpError))
		kinds := []error{syscall.ECONNRESET, syscall.EPIPE, syscall.ETIMEDOUT, net.ErrClosed}
		require.True(d.T, slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }), "%v", err)
	}
}

// settle has the peer take what has come.
func (d *duel) settle() {
	time.Sleep(3 * time.Millisecond) // a Conn that nobody calls is tended after two
	synctest.Wait()
	var wcs [128]verbs.WC
	n, err := d.CQ.Poll(wcs[:])
	require.NoError(d.T, err)
	for _, wc := range wcs[:n] {
		if wc.Status != verbs.StatusSuccess || wc.Queue != verbs.RecvQueue {
			continue
		}
		d.Recv(0)
		switch wc.Imm >> 29 << 29 {
		case update:
			d.limit, d.halves = uint16(wc.Imm), d.halves+int(wc.ByteLen)/16
		case 0:
			d.taken++
			for range wc.ByteLen {
				d.got = append(d.got, d.Buf[buffersAt+len(d.got)%(2*offerSize)])
			}
		}
	}
	require.True(d.T, d.cheated || d.ended || bytes.HasPrefix(d.written, d.got), "the peer has got other bytes than were written")
}

func (d *duel) finish() {
	if d.doomed {
		time.Sleep(time.Second)
		require.Error(d.T, d.link.Context().Err(), "the peer has got away with it")
	}
	if !d.cheated && !d.ended {
		if d.noAcks != nil {
			d.toggleAcks()
		}
		time.Sleep(10 * time.Second) // for what lost ACKs have held up
		d.settle()
		d.callRead(2 * half)
		require.Len(d.T, d.read, len(d.sent))
		require.Len(d.T, d.got, len(d.written))
	}
	d.checkError(d.conn.Close())
	time.Sleep(time.Minute)
	require.Error(d.T, d.link.Context().Err(), "the connection outlives Close")
}
