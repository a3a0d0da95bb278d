//go:build linux && (amd64 || arm64)

package main

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"

	"github.com/goroce/goroce/internal/process"
	"golang.org/x/sys/unix"
)

// supervise runs the command, tells the front how it has ended, and returns once every
// descendant has.
func supervise(front *os.File, o *options) (exitCode int) {
	signals, inherited := catchSignals(), inheritedFiles()
	reports := newReporter(map[bool]io.Writer{false: stderr, true: io.Discard}[o.quiet])
	finish := func(status unix.WaitStatus, err error) int {
		reports.summarize()
		err = errors.Join(err, o.flushStderr())
		if err != nil {
			status = max(status, unix.WaitStatus(fail(err)<<8))
		}
		_ = binary.Write(front, binary.NativeEndian, status) // it may have been killed
		return 0
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return finish(0, err)
	}
	m, err := newMachine(o, reports.report)
	if err != nil {
		return finish(0, err)
	}
	takeCaught(signals) // the command has missed these, so the front's are passed on
	pid, exitCode, err := m.start(o.command)
	if err != nil {
		return finish(unix.WaitStatus(exitCode<<8), errors.Join(err, m.Close()))
	}
	// One that came during the start is passed on too, unless the command may be handling it.
	inDoubt := slices.DeleteFunc(takeCaught(signals), func(s unix.Signal) bool { return !process.Thread(pid).Catches(s) })
	letGo(inherited...)
	shortenTimeSlices()
	signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE)

	command, matcher := &command{pid: pid}, &signalMatcher{front: front}
	for _, s := range inDoubt {
		matcher.note(s)
	}
	go func() {
		for s := range signals {
			matcher.note(s.(unix.Signal))
		}
	}()
	go matcher.forward(command.signal)

	status := command.wait()
	if reap(unix.WNOHANG) {
		return finish(status, m.stop())
	}
	finish(status, m.writeRecords(m.fabric.Ports()))
	if !o.keepsStderr() {
		letGo(unix.Stderr)
	}
	reap(0)
	return finish(0, m.stop())
}

// inheritedFiles returns the descriptors that the command will get, but for stderr.
func inheritedFiles() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, nothing else works
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 && fd != unix.Stderr {
			fds = append(fds, fd)
		}
	}
	return fds
}

// letGo puts /dev/null in the place of each descriptor, so that a pipe which the command was given
// ends when the command closes it.
func letGo(fds ...int) {
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		for _, fd := range fds {
			_ = unix.Dup3(null, fd, 0) // both are open
		}
		_ = unix.Close(null)
	}
}

// reap collects children that have ended, and reports whether none is left.
func reap(options int) bool {
	for {
		if pid, err := unix.Wait4(-1, nil, options|unix.WALL, nil); pid == 0 || errors.Is(err, unix.ECHILD) {
			return pid != 0
		}
	}
}

// A command is the process that the user named.
type command struct {
	pid int

	mu    sync.Mutex
	ended bool
}

// wait also collects the orphans that end meanwhile.
func (c *command) wait() (status unix.WaitStatus) {
	for pid := 0; pid != c.pid; {
		pid, _ = unix.Wait4(-1, &status, unix.WALL, nil) // only a signal can fail it
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	return status
}

// signal sends s, unless it went to our process group and the command is still in that.
func (c *command) signal(s unix.Signal, wentToGroup bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if group, _ := unix.Getpgid(c.pid); !c.ended && (!wentToGroup || group != unix.Getpgrp()) {
		_ = unix.Kill(c.pid, s) // it may just have ended
	}
}
