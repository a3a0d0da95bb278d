//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"strconv"
	"strings"
)

// User returns the thread's effective user ID, or -1 if it has gone.
func (t Thread) User() int {
	field, _ := t.fields("status")
	if ids := strings.Fields(field("Uid")); len(ids) > 1 {
		id, _ := strconv.Atoi(ids[1]) // the kernel wrote it
		return id
	}
	return -1
}

// Getenv returns a variable of the environment that the thread's process was started with.
func (t Thread) Getenv(name string) string {
	all, _ := os.ReadFile(t.path("environ")) // one that has gone has none
	for variable := range strings.SplitSeq(string(all), "\x00") {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// Sees reports whether an absolute path names the same file for the thread as for this process.
func (t Thread) Sees(path string) bool {
	ours, _ := os.Stat(path) // nil is the same as no file
	theirs, _ := os.Stat(t.path("root") + path)
	return os.SameFile(ours, theirs)
}

// Filters returns the number of the thread's seccomp filters.
func (t Thread) Filters() int {
	field, _ := t.fields("status")
	n, _ := strconv.Atoi(field("Seccomp_filters")) // one that has gone has none
	return n
}

// Children returns the processes whose parent is the one that the thread leads.
func (t Thread) Children() (children []Thread) {
	entries, _ := os.ReadDir("/proc") // without it, nothing else works
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			field, _ := Thread(pid).fields("status") // one that has gone has no parent
			if field("PPid") == strconv.Itoa(int(t)) {
				children = append(children, Thread(pid))
			}
		}
	}
	return children
}
