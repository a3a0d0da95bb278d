//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/mr"
)

// ownPages returns this process's memory, and a page of it that is followed by one that cannot be touched.
func ownPages(t *testing.T) (m *Memory, page []byte, addr int64) {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(pages)) })
	require.NoError(t, unix.Mprotect(pages[size:], unix.PROT_NONE))
	m, err = Thread(os.Getpid()).Open(os.Getpid())
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m, pages[:size], int64(reflect.ValueOf(pages).Pointer())
}

func TestPiecesAreCopiedUpToTheFirstThatFails(t *testing.T) {
	m, page, addr := ownPages(t)
	pieces := []mr.Piece{
		{Offset: addr, Data: []byte("one ")},
		{Offset: addr + 4, Data: []byte("message ends"), Last: true},
		{Offset: addr + 1, Data: []byte("N"), Last: true},
		{Offset: addr + int64(len(page)) - 2, Data: []byte("beyond"), Last: true},
		{Offset: addr + 16, Data: []byte("late"), Last: true},
	}
	assert.Equal(t, 3, m.WritePieces(pieces))
	assert.Equal(t, "oNe message ends\x00", string(page[:17]))

	copy(page, "0123456789abcdef")
	assert.Equal(t, 3, m.ReadPieces(pieces))
	for i, want := range map[int]string{0: "0123", 1: "456789abcdef", 2: "1", 4: "late"} {
		assert.Equal(t, want, string(pieces[i].Data))
	}

	require.NoError(t, m.Close())
	assert.Zero(t, m.WritePieces(pieces))
}

func TestMorePiecesThanACallTakesAreLeft(t *testing.T) {
	m, _, addr := ownPages(t)
	pieces := make([]mr.Piece, mostPieces+1)
	for i := range pieces {
		pieces[i] = mr.Piece{Offset: addr, Data: make([]byte, 2*lastBytes), Last: true}
	}
	assert.Equal(t, mostPieces, m.WritePieces(pieces))
}

func TestTheEndOfEachMessageIsACopyOfItsOwn(t *testing.T) {
	var v ranges
	v.set([]mr.Piece{{Data: make([]byte, 100)}, {Offset: 100, Data: make([]byte, 20), Last: true}, {Offset: 120, Data: make([]byte, 3), Last: true}}, true)
	var lengths []uint64
	for _, local := range v.local {
		lengths = append(lengths, local.Len)
	}
	assert.Equal(t, []uint64{100, 12, lastBytes, 3}, lengths)
	want := []unix.RemoteIovec{{Len: 112}, {Base: 112, Len: lastBytes}, {Base: 120, Len: 3}}
	if storesAreOrdered {
		want = []unix.RemoteIovec{{Len: 123}}
	}
	assert.Equal(t, want, v.remote)
}
