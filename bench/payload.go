package main

import (
	"encoding/binary"
	"errors"
	"fmt"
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

func (p pattern) at(offset int) byte { return byte(p.word(offset/8) >> (offset % 8 * 8)) }

// fill sets b to the pattern, with the bits of flip inverted in every byte.
func (p pattern) fill(b []byte, flip byte) {
	i := 0
	for mask := uint64(flip) * 0x0101010101010101; len(b)-i >= 8; i += 8 {
		binary.LittleEndian.PutUint64(b[i:], p.word(i/8)^mask)
	}
	for ; i < len(b); i++ {
		b[i] = p.at(i) ^ flip
	}
}

// check names the first byte of b that is not the pattern's.
func (p pattern) check(b []byte) error {
	i := 0
	for len(b)-i >= 8 && binary.LittleEndian.Uint64(b[i:]) == p.word(i/8) {
		i += 8
	}
	for ; i < len(b); i++ {
		if b[i] != p.at(i) {
			return fmt.Errorf("%w: byte %d of %d is %#02x, want %#02x", errWrongData, i, len(b), b[i], p.at(i))
		}
	}
	return nil
}

// A payload is an end's memory. A round must copy each end's src to the other's
// dst. Either may be empty.
type payload struct {
	side     side
	src, dst []byte
	want     pattern // in dst, after this round
}

// refill gives src new contents, and makes every byte of dst wrong. The sides'
// patterns differ, so an end that gets its own data back fails too.
func (p *payload) refill(seed uint64) {
	pattern(seed+uint64(p.side)).fill(p.src, 0)
	p.want = pattern(seed + uint64(p.side.other()))
	p.want.fill(p.dst, 0xff)
}

func (p *payload) check() error { return p.want.check(p.dst) }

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

// set stores as many of n's low bytes as fit.
func (s stamp) set(n uint64) {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], n)
	copy(s, b[8-len(s):])
}

func (s stamp) get() uint64 {
	var b [8]byte
	copy(b[8-len(s):], s)
	return binary.BigEndian.Uint64(b[:])
}

// check fails unless s is as set(n) would leave it.
func (s stamp) check(n uint64) error {
	if want := n & (^uint64(0) >> (64 - 8*len(s))); s.get() != want {
		return fmt.Errorf("%w: a message ends in %#x, want %#x", errWrongData, s.get(), want)
	}
	return nil
}

// checkCount compares what a server saw with what the client did.
func checkCount(what string, got, want uint64) error {
	if got != want {
		return fmt.Errorf("%w: the server counted %d %s, want %d", errWrongData, got, what, want)
	}
	return nil
}
