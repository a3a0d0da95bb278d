package measure

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/goroce/goroce/verbs"
)

// errWrongData is wrapped by every failure of verification.
var errWrongData = errors.New("wrong data")

// A pattern is an endless pseudo-random string of bytes.
type pattern uint64

// word returns the eight bytes from offset 8*i, by the mixer of SplitMix64.
func (p pattern) word(i int) uint64 {
	x := uint64(p) + uint64(i+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// At returns one byte of the pattern.
func (p pattern) At(offset int) byte { return byte(p.word(offset/8) >> (offset % 8 * 8)) }

// Fill sets b to the pattern, with the bits of flip inverted in every byte.
func (p pattern) Fill(b []byte, flip byte) {
	i := 0
	for mask := uint64(flip) * 0x0101010101010101; len(b)-i >= 8; i += 8 {
		binary.LittleEndian.PutUint64(b[i:], p.word(i/8)^mask)
	}
	for ; i < len(b); i++ {
		b[i] = p.At(i) ^ flip
	}
}

// Check names the first byte of b that is not the pattern's.
func (p pattern) Check(b []byte) error {
	i := 0
	for len(b)-i >= 8 && binary.LittleEndian.Uint64(b[i:]) == p.word(i/8) {
		i += 8
	}
	for ; i < len(b); i++ {
		if b[i] != p.At(i) {
			return fmt.Errorf("%w: byte %d of %d is %#02x, want %#02x", errWrongData, i, len(b), b[i], p.At(i))
		}
	}
	return nil
}

// refill gives src new contents, and makes every byte of dst wrong. The sides'
// patterns differ, so an end that gets its own data back fails too. Holding up the
// device does no harm between rounds.
func (e *env) refill(seed uint64) {
	ours, theirs := pattern(seed), pattern(seed+1)
	if e.isServer {
		ours, theirs = theirs, ours
	} else if e.lines == nil { // without a server, src is copied to this end's dst
		ours = theirs
	}
	e.dstMR.Do(func() {
		ours.Fill(e.src, 0)
		theirs.Fill(e.dst, 0xff)
	})
	e.want = theirs
}

// check names the first byte of dst that is not the other side's.
func (e *env) check(uint64) (err error) {
	e.dstMR.Do(func() { err = e.want.Check(e.dst) })
	return err
}

// A stamp is the last bytes of a message, up to eight, read as a big-endian
// number. The last byte to arrive is thus the one that counting always changes.
type stamp []byte

// cutStamp takes the stamp off the end of *b.
func cutStamp(b *[]byte) stamp {
	n := max(len(*b)-8, 0)
	s := stamp((*b)[n:])
	*b = (*b)[:n]
	return s
}

// Set stores as many of n's low bytes as fit.
func (s stamp) Set(n uint64) {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], n)
	copy(s, b[8-len(s):])
}

// Check fails unless s is as Set(n) would leave it.
func (s stamp) Check(n uint64) error {
	var b [8]byte
	copy(b[8-len(s):], s)
	if got, want := binary.BigEndian.Uint64(b[:]), n&(^uint64(0)>>(64-8*len(s))); got != want {
		return fmt.Errorf("%w: a message ends in %#x, want %#x", errWrongData, got, want)
	}
	return nil
}

// checkReceived fails unless ops messages have come in this round.
func (e *env) checkReceived(ops uint64) error {
	got := e.received - e.verified
	e.verified = e.received
	return checkCount("messages", got, ops)
}

// checkCount compares what a server saw with what the client did.
func checkCount(what string, got, want uint64) error {
	if got != want {
		return fmt.Errorf("%w: the server counted %d %s, want %d", errWrongData, got, what, want)
	}
	return nil
}

// checkLength fails unless wc is of a message of want bytes.
func checkLength(wc *verbs.WC, want uint32) error {
	if wc.ByteLen != want {
		return fmt.Errorf("%w: a message of %d bytes arrived, want %d", errWrongData, wc.ByteLen, want)
	}
	return nil
}
