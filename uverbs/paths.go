//go:build linux && (amd64 || arm64)

package uverbs

import (
	"path"
	"strings"

	"github.com/goroce/goroce/uverbs/internal/hook"
)

// ownPath returns the path in the host's directory that stands for one of Linux's RDMA files, and any
// other as it is.
func (h *Host) ownPath(name string) string {
	for _, linux := range []string{deviceDirectory, "/sys/class/infiniband", "/sys/class/infiniband_verbs", "/sys/class/misc/rdma_cm"} {
		if name == linux || strings.HasPrefix(name, linux+"/") {
			return h.dir + strings.TrimPrefix(name, "/sys")
		}
	}
	return name
}

// onPath serves a call that names a file. It takes no lock for any but rdma_cm's.
func (h *Host) onPath(from trapped) {
	name := from.Path()
	own := h.ownPath(name)
	switch clean := path.Clean(name); {
	case from.Role == hook.Open && (clean == deviceDirectory+cmFile || clean == h.dir+cmFile): // a static program has the latter
		h.mu.Lock()
		defer h.mu.Unlock()
		h.cm.onOpen(from)
	case own != name:
		from.ContinueWithPath(own)
	default:
		from.Continue()
	}
}
