package measure

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// pinToOneCore moves every thread to the first core that the process may use, until e is closed.
func (e *env) pinToOneCore() error {
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	first := 0
	for !all.IsSet(first) {
		first++
	}
	one.Set(first)
	e.onClose(func() error { return setAffinity(&all) })
	return setAffinity(&one)
}

// setAffinity goes round until it finds no new thread, as one that it has not
// reached yet may start another.
func setAffinity(cores *unix.CPUSet) error {
	for done, again := map[int]bool{}, true; again; {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return fmt.Errorf("list the threads to pin: %w", err)
		}
		again = false
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err != nil || done[id] {
				continue
			}
			if err := unix.SchedSetaffinity(id, cores); err != nil && !errors.Is(err, unix.ESRCH) {
				return os.NewSyscallError("sched_setaffinity", err)
			}
			done[id], again = true, true
		}
	}
	return nil
}
