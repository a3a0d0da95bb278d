package qp

import (
	"fmt"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/mr"
)

// Every copy checks its key in the batch that makes it, which is what lets a
// deregistration wait for that batch alone.

// piece returns the bytes of sgl from offset on that lie in one SGE, at most n
// of them, and nil if sgl ends before offset.
func (q *QP) piece(sgl []abi.SGE, need mr.Access, offset uint32, n int) ([]byte, error) {
	for i := range sgl {
		s := &sgl[i]
		if offset >= s.Length {
			offset -= s.Length
			continue
		}
		r, err := q.e.keys.Check(s.Key, q.pd, need, s.Addr, s.Length)
		if err != nil {
			return nil, fmt.Errorf("local buffer: %w", err)
		}
		return r.Bytes(s.Addr+uint64(offset), int(min(uint32(n), s.Length-offset))), nil
	}
	return nil, nil
}

// checkSGL tests every SGE, so that no part of a bad message is sent.
func (q *QP) checkSGL(sgl []abi.SGE) error {
	for i := range sgl {
		if _, err := q.piece(sgl[i:], 0, 0, 0); err != nil {
			return err
		}
	}
	return nil
}

// gather returns n bytes of w's message from offset on: in place if they are in
// one piece, else copied into out.
func (q *QP) gather(w *abi.Send, offset uint32, n int, out *link.Batch) ([]byte, error) {
	if len(w.SGL) == 0 {
		return w.Inline[offset:][:n], nil
	}
	b, err := q.piece(w.SGL, 0, offset, n)
	if err != nil || len(b) == n {
		return b, err
	}
	whole := out.Scratch(n)
	for done := copy(whole, b); done < n; done += copy(whole[done:], b) {
		if b, err = q.piece(w.SGL, 0, offset+uint32(done), n-done); err != nil {
			return nil, err
		}
	}
	return whole, nil
}

// scatter copies data into sgl from offset on. The caller has seen that it fits.
func (q *QP) scatter(sgl []abi.SGE, offset uint32, data []byte) error {
	for len(data) > 0 {
		b, err := q.piece(sgl, mr.LocalWrite, offset, len(data))
		if err != nil {
			return err
		}
		n := copy(b, data)
		data, offset = data[n:], offset+uint32(n)
	}
	return nil
}

// remote returns the first n bytes of a range that a peer names. An empty range
// needs no key.
func (q *QP) remote(key mr.Key, need mr.Access, addr uint64, length uint32, n int) ([]byte, error) {
	if length == 0 {
		return nil, nil
	}
	r, err := q.e.keys.Check(key, q.pd, need, addr, length)
	if err != nil {
		return nil, err
	}
	return r.Bytes(addr, n), nil
}

func capacity(sgl []abi.SGE) (n uint64) {
	for i := range sgl {
		n += uint64(sgl[i].Length)
	}
	return n
}
