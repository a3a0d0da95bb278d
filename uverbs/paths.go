//go:build linux && (amd64 || arm64)

package uverbs

import (
	"os"
	"path"
	"strings"

	"github.com/goroce/goroce/uverbs/internal/hook"
)

const classDirectory = "/sys/class/infiniband"

// ownPath returns the path in the host's directory that stands for one of Linux's RDMA files, and any
// other as it is.
func (h *Host) ownPath(name string) string {
	for _, linux := range []string{deviceDirectory, classDirectory, classDirectory + "_verbs", "/sys/class/misc/rdma_cm"} {
		if name == linux || strings.HasPrefix(name, linux+"/") {
			return h.dir + strings.TrimPrefix(name, "/sys")
		}
	}
	return name
}

// onPath serves a call that names a file. It takes no lock for any but rdma_cm's.
func (h *Host) onPath(from trapped) {
	name := from.Text()
	own := h.ownPath(name)
	switch clean := path.Clean(name); {
	case from.Role == hook.Open && (clean == deviceDirectory+cmFile || clean == h.dir+cmFile): // a static program has the latter
		h.mu.Lock()
		defer h.mu.Unlock()
		h.cm.onOpen(from)
	case own != name:
		from.ContinueWithText(own)
	default:
		from.Continue()
	}
}

// onExec changes an argument only if it is the path of one of the host's devices, or of a file in that.
// The process sees such a file, and the command would not. Any other may be mere text.
func (h *Host) onExec(from trapped) {
	from.ContinueWithArguments(func(argument string) string {
		if !strings.HasPrefix(argument, classDirectory+"/rxe") {
			return argument
		}
		if _, err := os.Lstat(h.ownPath(argument)); err != nil {
			return argument
		}
		return h.ownPath(argument)
	})
}

// onShell serves system and popen, by which C programs read sysfs with cat or ls.
func (h *Host) onShell(from trapped) {
	if command := from.Text(); strings.Contains(command, classDirectory) {
		from.ContinueWithText(strings.ReplaceAll(command, classDirectory, h.ownPath(classDirectory)))
	} else {
		from.Continue()
	}
}
