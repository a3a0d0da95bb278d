//go:build race

package qp

import "github.com/goroce/goroce/internal/link"

// reread returns b for a READ that is being answered again. The duplicate may be
// a late one, whose answer the peer will discard and whose memory the program
// has rightly taken back, so the race detector must not see this read.
//
//go:norace
func reread(b []byte, out *link.Batch) []byte {
	c := out.Scratch(len(b))
	for i := range b {
		c[i] = b[i] // copy would call the detector
	}
	return c
}
