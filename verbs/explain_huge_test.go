//go:build linux && (amd64 || arm64)

package verbs_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// The memory is mapped and never touched, so it costs nothing.
func TestPostsExplainDataBeyondAnyMessage(t *testing.T) {
	huge, err := syscall.Mmap(-1, 0, 1<<31+1, syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Munmap(huge)) }()
	const want = "SGE 0 has 2147483649 bytes of Data, more than any MaxMessage (2147483648 at most)"
	explainPosts(t, []postMistake{
		{name: "send", is: verbs.ErrLimit, options: dma, post: func(m *mistake) refusedPost {
			return refusedPost{m.sendSGL(verbs.OpSend, 0, verbs.SGE{Data: huge}), want}
		}},
		{name: "receive", is: verbs.ErrLimit, options: dma, post: func(m *mistake) refusedPost {
			return refusedPost{m.a.QP.PostRecv(verbs.RecvWR{SGL: []verbs.SGE{{Data: huge}}}), want}
		}},
	})
}
