//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/errs"
)

// A Mapping is a line of /proc/PID/maps.
type Mapping struct {
	Start, End, Offset                      uint64
	Readable, Writable, Executable, Private bool
	Path                                    string
	File                                    FileID
}

// A FileID tells a file from all others. Shared memory has one even if it is anonymous.
type FileID struct{ Device, Inode uint64 }

// IDOf returns that of the file which stat describes.
func IDOf(stat unix.Stat_t) FileID { return FileID{stat.Dev, stat.Ino} }

// A Piece is part of a shared mapping.
type Piece struct {
	Start, End uint64
	File       FileID
	Offset     uint64 // of Start, in the file
}

// Mappings returns those of the thread, in order of address.
func (t Thread) Mappings() (all []Mapping, err error) {
	text, err := os.ReadFile(t.path("maps"))
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			m := Mapping{Readable: fields[1][0] == 'r', Writable: fields[1][1] == 'w', Executable: fields[1][2] == 'x', Private: fields[1][3] == 'p', Path: strings.TrimSpace(fields[5])}
			start, end, _ := strings.Cut(fields[0], "-")
			m.Start, _ = strconv.ParseUint(start, 16, 64) // the kernel wrote them
			m.End, _ = strconv.ParseUint(end, 16, 64)
			m.Offset, _ = strconv.ParseUint(fields[2], 16, 64)
			major, minor, _ := strings.Cut(fields[3], ":")
			m.File.Device = unix.Mkdev(parseHex32(major), parseHex32(minor))
			m.File.Inode, _ = strconv.ParseUint(fields[4], 10, 64)
			all = append(all, m)
		}
	}
	return all, err
}

func parseHex32(s string) uint32 {
	n, _ := strconv.ParseUint(s, 16, 32) // the kernel wrote it
	return uint32(n)
}

// Check tests that all from start up to end is mapped, and can be read and perhaps written. If all
// of it is shared memory, it returns the pieces. l is the thread's.
func (t Thread) Check(l *Layout, start, end uint64, write bool) (shared []Piece, err error) {
	all := sync.OnceValues(t.Mappings)
	private := false
	for start < end {
		m, err := query(l.maps, start)
		if errors.Is(err, unix.ENOTTY) { // before Linux 6.11, where this takes longer the more there are
			m, err = search(all, start)
		}
		switch {
		case errors.Is(err, unix.ENOENT):
			return nil, errs.Fault.Errorf("the memory at %#x is not mapped", start)
		case err != nil:
			return nil, err
		case !m.Readable:
			return nil, errs.Fault.Errorf("the memory at %#x cannot be read", start)
		case write && !m.Writable:
			return nil, errs.Fault.Errorf("the memory at %#x is read-only, and the rights include LocalWrite or Bind", start)
		}
		shared = append(shared, Piece{start, min(m.End, end), m.File, m.Offset + start - m.Start})
		private = private || m.Private
		start = m.End
	}
	if private {
		return nil, nil
	}
	return shared, nil
}

// query returns the mapping at addr, without its path. It needs unsafe because x/sys has no
// wrapper for PROCMAP_QUERY.
func query(maps int, addr uint64) (Mapping, error) {
	const (
		request                                = 0xc0686611
		readable, writable, executable, shared = 1, 2, 4, 8
	)
	q := struct {
		size, _, addr, start, end, flags, _, offset, inode uint64
		major, minor                                       uint32
	}{size: 80, addr: addr}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), request, uintptr(unsafe.Pointer(&q))); errno != 0 {
		return Mapping{}, errno
	}
	return Mapping{
		Start: q.start, End: q.end, Offset: q.offset, File: FileID{unix.Mkdev(q.major, q.minor), q.inode},
		Readable: q.flags&readable != 0, Writable: q.flags&writable != 0, Executable: q.flags&executable != 0, Private: q.flags&shared == 0,
	}, nil
}

func search(list func() ([]Mapping, error), addr uint64) (Mapping, error) {
	all, err := list()
	if i := sort.Search(len(all), func(i int) bool { return all[i].End > addr }); i < len(all) && all[i].Start <= addr {
		return all[i], nil
	}
	return Mapping{}, cmp.Or[error](err, unix.ENOENT)
}

// The third number in the name of libibverbs is the version of rdma-core. A provider's name has only that of its ABI.
var libibverbsName = regexp.MustCompile(`^libibverbs.*\.so\.1\.\d+\.(\d+)\.`)

// RDMACoreVersion returns the process's version of rdma-core, or zero unless one of its mappings is selected.
func RDMACoreVersion(mappings []Mapping, selected func(Mapping) bool) (version int) {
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
