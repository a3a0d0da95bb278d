//go:build linux && (amd64 || arm64)

package hook

import (
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/process"
)

// newStack returns two pages of this process, and their address.
func newStack(t *testing.T) ([]byte, int64) {
	pages, err := unix.Mmap(-1, 0, 2*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(pages)) })
	return pages, int64(reflect.ValueOf(pages).Pointer())
}

func TestACachedStackActsAsTheMemoryDoes(t *testing.T) {
	const cached, margin = 64, 24
	pages, base := newStack(t)
	want := slices.Clone(pages)
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for range 500 {
		s := newStackCache(process.Thread(os.Getpid()), uint64(base+smallestPage-cached))
		for range 8 {
			at, b := smallestPage-cached-margin+random.IntN(cached+2*margin), make([]byte, random.IntN(margin))
			move := s.ReadAt
			if random.IntN(2) == 0 {
				_, _ = source.Read(b) // it cannot fail
				copy(want[at:], b)
				move = s.WriteAt
			}
			n, err := move(b, base+int64(at))
			require.NoError(t, err)
			require.Equal(t, want[at:][:len(b)], b[:n])
		}
		s.close()
		require.Equal(t, want, pages)
	}
}

func TestACachedStackKeepsWhatAnotherThreadWrites(t *testing.T) {
	pages, base := newStack(t)
	s := newStackCache(process.Thread(os.Getpid()), uint64(base))
	for _, at := range []int64{0, 2} {
		_, err := s.WriteAt([]byte{1}, base+at)
		require.NoError(t, err)
	}
	pages[1] = 2
	assert.Equal(t, []byte{0, 2, 0}, pages[:3])
	s.close()
	assert.Equal(t, []byte{1, 2, 1}, pages[:3])
}

func TestACachedStackHidesNoBadAddress(t *testing.T) {
	pages, base := newStack(t)
	size := int64(os.Getpagesize())
	require.NoError(t, unix.Mprotect(pages[size:], unix.PROT_NONE))
	for _, start := range []int64{base + size - 64, base + size} {
		s := newStackCache(process.Thread(os.Getpid()), uint64(start))
		for _, addr := range []int64{base + size - 4, base + size, -4} {
			_, err := s.WriteAt(make([]byte, 8), addr)
			assert.ErrorIs(t, err, unix.EFAULT)
			_, err = s.ReadAt(make([]byte, 8), addr)
			assert.ErrorIs(t, err, unix.EFAULT)
		}
		s.close()
	}
}
