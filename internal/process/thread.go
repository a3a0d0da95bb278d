//go:build linux && (amd64 || arm64)

package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Stat describes the file behind one of the thread's descriptors.
func (t Thread) Stat(fd int) (stat unix.Stat_t, err error) {
	return stat, unix.Stat(t.path(fmt.Sprint("fd/", fd)), &stat)
}

// fields reads one of the thread's files that have a value on each line.
func (t Thread) fields(name string) (field func(key string) string, err error) {
	text, err := os.ReadFile(t.path(name))
	return func(key string) string {
		_, rest, _ := strings.Cut("\n"+string(text), "\n"+key+":\t")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}, err
}

// Process returns the ID and the name of the thread's process.
func (t Thread) Process() (pid int, name string, err error) {
	field, err := t.fields("status")
	if err == nil {
		pid, err = strconv.Atoi(field("Tgid"))
	}
	return pid, field("Name"), err
}

// Blocking reports whether a descriptor is open without O_NONBLOCK.
func (t Thread) Blocking(fd int) bool {
	field, _ := t.fields(fmt.Sprint("fdinfo/", fd))
	flags, err := strconv.ParseUint(field("flags"), 8, 64)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// Signaled reports whether a thread that waits in a trapped call has a signal to handle, or must
// stop. Linux wakes it for that, and as it cannot leave the call, puts it back to sleep
// uninterruptibly.
func (t Thread) Signaled() bool {
	field, _ := t.fields("status") // one that has gone has no state
	return strings.HasPrefix(field("State"), "D")
}

// Catches reports whether the thread's process has a handler for s.
func (t Thread) Catches(s unix.Signal) bool {
	field, _ := t.fields("status")
	caught, _ := strconv.ParseUint(field("SigCgt"), 16, 64) // one that has gone catches none
	return caught>>(s-1)&1 != 0
}

// Capable reports whether the thread has a capability in the first user namespace, where alone it counts for RDMA.
func (t Thread) Capable(capability int) bool {
	const firstNamespace = "user:[4026531837]"
	field, _ := t.fields("status")
	effective, _ := strconv.ParseUint(field("CapEff"), 16, 64) // one that has gone has none
	namespace, err := os.Readlink(t.path("ns/user"))           // which a kernel without them lacks
	return effective>>capability&1 != 0 && (err != nil || namespace == firstNamespace)
}
