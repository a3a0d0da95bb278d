package audit

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
)

// A Site is a call into the library.
type Site [16]uintptr

// Here returns the call that is under way.
func Here() (s Site) {
	runtime.Callers(2, s[:])
	return s
}

const module = "github.com/goroce/goroce/"

// plumbing is the packages that a program's call passes through.
var plumbing = []string{"internal/", "qp.", "verbs.", "verbs/verbstest.", "cm."}

// caller returns the innermost frame outside those.
func (s Site) caller() runtime.Frame {
	end := slices.Index(s[:], 0)
	if end < 0 {
		end = len(s)
	}
	for frames := runtime.CallersFrames(s[:end]); ; {
		f, more := frames.Next()
		name, ours := strings.CutPrefix(f.Function, module)
		if !more || !ours || !slices.ContainsFunc(plumbing, func(p string) bool { return strings.HasPrefix(name, p) }) {
			return f
		}
	}
}

// String returns the caller's file and line.
func (s Site) String() string {
	f := s.caller()
	return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
}

// InLibrary reports whether the caller is a part of goroce that closes what it
// opens in its own time.
func (s Site) InLibrary() bool { return strings.HasPrefix(s.caller().Function, module+"cm/rsocket.") }
