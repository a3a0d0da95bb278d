//go:build linux && (amd64 || arm64)

package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAFullSpoolMakesItsWriterWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lineSize, capacity = 1000, (mostChunks + 1) * chunkSize
		var got, want bytes.Buffer
		reading := make(chan struct{})
		s := newSpool(func(chunk []byte) error {
			<-reading
			assert.LessOrEqual(t, len(chunk), chunkSize)
			assert.Zero(t, len(chunk)%lineSize, "lines are whole")
			got.Write(chunk)
			return nil
		})
		var accepted atomic.Int64
		go func() {
			for i := range 2 * capacity / lineSize {
				fmt.Fprintf(io.MultiWriter(s, &want), "%*d\n", lineSize-1, i)
				accepted.Add(lineSize)
			}
		}()
		synctest.Wait()
		assert.InEpsilon(t, capacity, accepted.Load(), 0.1)

		close(reading)
		synctest.Wait()
		require.NoError(t, s.flush())
		assert.Greater(t, got.Len(), capacity)
		assert.True(t, bytes.Equal(want.Bytes(), got.Bytes()))
	})
}

func TestASpoolThatHasFailedSaysSoAndHoldsNobodyUp(t *testing.T) {
	s := newSpool(func([]byte) error { return unix.ENOSPC })
	for range 2 * mostChunks {
		_, _ = s.Write(make([]byte, chunkSize))
	}
	assert.ErrorIs(t, s.flush(), unix.ENOSPC)
}

func TestANonBlockingPipeLosesNothing(t *testing.T) {
	var ends [2]int
	require.NoError(t, unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	r := os.NewFile(uintptr(ends[0]), "pipe")
	defer r.Close()
	const size = 16 << 20
	go func() {
		assert.NoError(t, descriptor(ends[1]).writeAll(make([]byte, size)))
		assert.NoError(t, unix.Close(ends[1]))
	}()
	n, err := io.Copy(io.Discard, r)
	require.NoError(t, err)
	assert.EqualValues(t, size, n)
}
