package main

import (
	"hash/crc32"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/verbs"
)

// The store is an array of buckets, and a key's hash picks one:
//
//	lock     8 bytes: 0, or the ID of the client that is changing the bucket
//	version  8 bytes, big-endian: the number of changes so far
//	page 0   the bucket's keys and values, when the version is even
//	page 1   the same, when it is odd
//
// A writer takes the lock, fills the page that is not in use, and then stores the
// next version. So the change appears all at once, and a writer that dies on the
// way has damaged nothing: the server only has to free its lock.
//
// A reader takes no lock and waits for no writer. It reads the version, that
// version's page, and the version again. The page cannot have been overwritten
// unless the version has moved on, and then the reader starts again.
const (
	wordSize   = 8
	headerSize = 2 * wordSize
)

// A layout is all that a client needs to know. It travels big-endian, as the
// private data with which the server accepts.
type layout struct {
	Magic    uint32
	Key      verbs.Key
	Addr     uint64
	Buckets  uint32
	PageSize uint32 // a multiple of wordSize, as atomics must be aligned
	ClientID uint64 // never 0
}

// magic tells a kv server from anything else that accepts.
const magic = 'k'<<24 | 'v'<<16 | 1

// A bucket is the address of one, which is also that of its lock.
type bucket uint64

func (l layout) bucketSize() uint64 { return headerSize + 2*uint64(l.PageSize) }

func (l layout) bucketOf(key string) bucket {
	return bucket(l.Addr + uint64(crc32.ChecksumIEEE([]byte(key))%l.Buckets)*l.bucketSize())
}

func (b bucket) lockAddr() uint64    { return uint64(b) }
func (b bucket) versionAddr() uint64 { return uint64(b) + wordSize }

func (l layout) pageAddr(b bucket, version uint64) uint64 {
	return uint64(b) + headerSize + version%2*uint64(l.PageSize)
}

// params serves both sides. They have a client that falls silent noticed sooner than
// by default.
var params = cm.Params{Timeout: 5 * time.Second, KeepAlive: time.Second}
