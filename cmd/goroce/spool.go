//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// chunkSize is PIPE_BUF: no other process's output comes in the middle of a write of this size.
	chunkSize  = 4096
	mostChunks = 4096
)

// stderr takes the supervisor's reports, trace and counters, in one order.
var stderr = newSpool(descriptor(unix.Stderr).writeAll)

// A spool writes in the background, so that a reader which pauses does not stop the devices. It
// drops nothing: once it is full, its writers wait. It is safe for concurrent use.
type spool struct {
	writeAll func([]byte) error

	mu              sync.Mutex
	progress        sync.Cond
	waiting         [][]byte // each has whole calls of Write
	queued, written uint64   // chunks
	err             error    // the first of writeAll, which is not called again
}

func newSpool(writeAll func([]byte) error) *spool {
	s := &spool{writeAll: writeAll}
	s.progress.L = &s.mu
	return s
}

func (s *spool) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.waiting) == mostChunks {
		s.progress.Wait()
	}
	last := len(s.waiting) - 1
	switch {
	case s.err != nil:
		return 0, s.err
	case last >= 0 && len(s.waiting[last])+len(b) <= chunkSize:
		s.waiting[last] = append(s.waiting[last], b...)
	default:
		if s.queued == s.written {
			go s.drain()
		}
		s.waiting = append(s.waiting, slices.Clone(b))
		s.queued++
	}
	return len(b), nil
}

func (s *spool) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.waiting) > 0 {
		chunk := s.waiting[0]
		s.waiting[0] = nil
		s.waiting = s.waiting[1:]
		if s.err == nil {
			s.mu.Unlock()
			err := s.writeAll(chunk)
			s.mu.Lock()
			s.err = err
		}
		s.written++
		s.progress.Broadcast()
	}
}

// flush waits for what has been written so far.
func (s *spool) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for end := s.queued; s.written < end; {
		s.progress.Wait()
	}
	return s.err
}

// A descriptor may be shared with the command, which can make it non-blocking at any time. An
// os.File would then fail with EAGAIN.
type descriptor int

func (d descriptor) writeAll(b []byte) error {
	for len(b) > 0 {
		n, err := unix.Write(int(d), b)
		switch {
		case err == nil:
			b = b[n:]
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(d), Events: unix.POLLOUT}}, -1) // the next write tells
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}
