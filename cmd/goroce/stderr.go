//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// stderr takes the supervisor's reports, trace and counters, in one order.
var stderr = newSpool(descriptor(unix.Stderr).writeAll)

// flushStderr fails if a trace is incomplete, unless its reader has left, as head does.
func (o *options) flushStderr() error {
	err := stderr.flush()
	if err == nil || !o.trace || errors.Is(err, unix.EPIPE) {
		return nil
	}
	return fmt.Errorf("-trace: writing to stderr: %w", err)
}

// keepsStderr reports whether to go on writing for a daemon that outlives the command. Whoever
// waits for the end of a pipe or a terminal would then wait for that daemon.
func (o *options) keepsStderr() bool {
	info, err := os.Stderr.Stat()
	return o.trace || err == nil && info.Mode().IsRegular()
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
