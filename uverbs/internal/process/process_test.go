//go:build linux && (amd64 || arm64)

package process

import (
	"bytes"
	"os"
	"os/exec"
	"reflect"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func ownLayout(t *testing.T) *Layout {
	l, err := Thread(os.Getpid()).OpenLayout()
	require.NoError(t, err)
	t.Cleanup(l.Close)
	return l
}

func TestBothWaysToFindAMappingAgree(t *testing.T) {
	size, self := os.Getpagesize(), Thread(os.Getpid())
	pages, err := unix.Mmap(-1, 0, 3*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer unix.Munmap(pages) //nolint:errcheck // It is mapped.
	require.NoError(t, unix.Mprotect(pages[size:2*size], unix.PROT_READ))
	require.NoError(t, unix.Mprotect(pages[2*size:], unix.PROT_NONE))
	start := uint64(reflect.ValueOf(pages).Pointer())
	second, third := start+uint64(size), start+uint64(2*size)

	check := func(start, end uint64, write bool) error {
		shared, err := self.Check(ownLayout(t), start, end, write)
		assert.Nil(t, shared)
		return err
	}
	assert.NoError(t, check(start, second, true))
	assert.NoError(t, check(start, third, false))
	assert.ErrorContains(t, check(start, second+1, true), "is read-only")
	assert.ErrorContains(t, check(start, third+1, false), "cannot be read")
	assert.ErrorIs(t, check(8, 9, false), syscall.EFAULT)

	m, err := search(self.Mappings, third-1)
	require.NoError(t, err)
	assert.Equal(t, Mapping{Start: second, End: third, Readable: true, Private: true}, m)
	_, err = search(self.Mappings, 8)
	assert.ErrorIs(t, err, syscall.ENOENT)
}

func TestSharedMemoryIsKnownByItsFile(t *testing.T) {
	size, self := uint64(os.Getpagesize()), Thread(os.Getpid())
	pages, err := unix.Mmap(-1, 0, 3*int(size), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANON)
	require.NoError(t, err)
	defer unix.Munmap(pages) //nolint:errcheck // It is mapped.
	second := uint64(reflect.ValueOf(pages).Pointer()) + size
	listed, err := search(self.Mappings, second)
	require.NoError(t, err)
	require.NotZero(t, listed.File)

	shared, err := self.Check(ownLayout(t), second, second+size, false)
	require.NoError(t, err)
	assert.Equal(t, []Piece{{second, second + size, listed.File, size}}, shared)
}

func TestPopulatingFaultsPagesInAndChangesNothing(t *testing.T) {
	const count = 2100 // more than two batches
	size := os.Getpagesize()
	for _, write := range []bool{false, true} {
		file, err := os.Create(t.TempDir() + "/pages")
		require.NoError(t, err)
		defer file.Close()
		content := bytes.Repeat([]byte{7}, count*size)
		_, err = file.Write(content)
		require.NoError(t, err)
		pages, err := unix.Mmap(int(file.Fd()), 0, (count+1)*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
		require.NoError(t, err)
		defer unix.Munmap(pages) //nolint:errcheck // It is mapped.
		start := uint64(reflect.ValueOf(pages).Pointer())
		end := start + uint64(count*size)

		require.NoError(t, Thread(os.Getpid()).Populate(start, end, write))
		assert.True(t, bytes.Equal(content, pages[:count*size]))
		// Only a page that has been faulted in for writing is a copy, and misses a change to the file.
		_, err = file.WriteAt(make([]byte, count*size), 0)
		require.NoError(t, err)
		assert.Equal(t, write, bytes.Equal(content, pages[:count*size]))
		assert.ErrorContains(t, Thread(os.Getpid()).Populate(start, end+uint64(size), write), "beyond the end of its file")
	}
}

func TestNoCopyReachesAProcessThatHasEnded(t *testing.T) {
	cmd := exec.Command("sleep", "3600")
	require.NoError(t, cmd.Start())
	m, err := Thread(cmd.Process.Pid).Open(cmd.Process.Pid)
	require.NoError(t, err)
	defer m.Close()
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())

	_, err = m.WriteAt(make([]byte, 9), 1<<20)
	assert.ErrorIs(t, err, ErrGone)
	_, err = m.ReadAt(make([]byte, 9), 1<<20)
	assert.ErrorIs(t, err, ErrGone)
}
