//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"reflect"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyPagesThatAWriteWouldNotFaultInCountAsPopulated(t *testing.T) {
	size, self, layout := os.Getpagesize(), Thread(os.Getpid()), ownLayout(t)
	file, err := os.Create(t.TempDir() + "/pages")
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(int64(2*size)))
	for fd, flags := range map[int]int{-1: unix.MAP_ANON, int(file.Fd()): 0} {
		pages, err := unix.Mmap(fd, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|flags)
		require.NoError(t, err)
		defer unix.Munmap(pages) //nolint:errcheck // It is mapped.
		start := uint64(reflect.ValueOf(pages).Pointer())
		second, end := start+uint64(size), start+uint64(2*size)

		assert.False(t, layout.Populated(start, second))
		require.NoError(t, self.Populate(start, end, false))
		assert.False(t, layout.Populated(start, second), "it is the zero page, or the file's")
		pages[0] = 1
		assert.True(t, layout.Populated(start, second))
		assert.False(t, layout.Populated(start, end))
		require.NoError(t, self.Populate(start, end, true))
		assert.True(t, layout.Populated(start, end))
		assert.False(t, (&Layout{pagemap: -1}).Populated(start, end))
	}
}

func TestAThreadsProcessIsFoundWhateverIsLikely(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	check := func() {
		for _, likely := range []int{0, os.Getppid(), unix.Gettid(), os.Getpid()} {
			pid, err := Thread(unix.Gettid()).PID(likely)
			assert.NoError(t, err)
			assert.Equal(t, os.Getpid(), pid)
		}
	}
	check()
	done := make(chan struct{})
	go func() { // one of the two is not the first thread
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(done)
		check()
	}()
	<-done
}
