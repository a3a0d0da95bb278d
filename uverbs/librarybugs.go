//go:build linux && (amd64 || arm64)

package uverbs

import (
	"encoding/binary"
	"io"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/goroce/goroce/uverbs/internal/process"
)

// This file warns of bugs in rdma-core that a program meets on Linux too, and would blame on the device.

// From its first extended CQs until this version of rdma-core, the rxe provider moves past a completion
// when ibv_next_poll finds none, and again in ibv_end_poll. No stable branch has the fix.
const nextPollFixed = 55

// warnOfNextPoll says so once in a run, if q is an extended CQ of such a provider. The command
// that creates a CQ does not tell its kind. But it gives the address of the program's struct, in
// which the provider then sets next_poll only for an extended one.
func (c *call) warnOfNextPoll(q *completionQueue) {
	if q.examined || c.host.warnedOfNextPoll {
		return
	}
	q.examined = true
	offset := int64(152) // in struct ibv_cq_ex
	if runtime.GOARCH == "arm64" {
		offset += 8 // where a mutex is longer
	}
	var function uint64
	err := binary.Read(io.NewSectionReader(c.caller, int64(q.userHandle)+offset, 8), order, &function)
	if err != nil || function == 0 || c.pollsWell {
		return
	}
	mappings, _ := c.caller.Mappings() // a process that has gone needs no warning
	version := providerVersion(mappings, function)
	c.pollsWell = version >= nextPollFixed
	if version > 0 && version < nextPollFixed {
		c.host.warnedOfNextPoll = true
		c.report("this program has an extended CQ, and the rxe provider of rdma-core %d makes up completions once ibv_next_poll "+
			"has returned ENOENT: use rdma-core %d or later, or ibv_poll_cq", version, nextPollFixed)
	}
}

// providerVersion returns that of the rxe provider in which a function is, or else zero.
func providerVersion(mappings []process.Mapping, function uint64) int {
	return versionWith(mappings, func(m process.Mapping) bool {
		return m.Start <= function && function < m.End && strings.HasPrefix(filepath.Base(m.Path), "librxe")
	})
}

// warnOfPreloadedSelect follows an rdma_listen. Before the version that fixed it, the select of
// librspreload marks the descriptor of an accepted socket's event channel in place of the socket's.
func (c *cmCall) warnOfPreloadedSelect() {
	const fixed = 63
	mappings, _ := c.caller.Mappings() // a process that has gone needs no warning
	version := versionWith(mappings, func(m process.Mapping) bool { return strings.HasPrefix(filepath.Base(m.Path), "librspreload") })
	if version > 0 && version < fixed {
		c.report("under the librspreload of rdma-core %d, select misses the sockets that a server has accepted, as it does on a card: "+
			"if this one uses select, as iperf3 does, use rdma-core %d or later", version, fixed)
	}
}

// The third number in the name of libibverbs is the version of rdma-core. A provider's name has only that of its ABI.
var libibverbsName = regexp.MustCompile(`^libibverbs.*\.so\.1\.\d+\.(\d+)\.`)

// versionWith returns the process's version of rdma-core, or zero unless one of its mappings is selected.
func versionWith(mappings []process.Mapping, selected func(process.Mapping) bool) (version int) {
	if !slices.ContainsFunc(mappings, selected) {
		return 0
	}
	for _, m := range mappings {
		if match := libibverbsName.FindStringSubmatch(filepath.Base(m.Path)); match != nil {
			version, _ = strconv.Atoi(match[1]) // or it is too long to be one
		}
	}
	return version
}
