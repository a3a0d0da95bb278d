package observe

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
)

// A Site is a call into the library.
type Site [24]uintptr

// Here returns the call that is under way.
func Here() (s Site) {
	runtime.Callers(2, s[:])
	return s
}

func (d *Device) here() Site {
	if d.OtherProcess {
		return Site{}
	}
	return Here()
}

// format puts s into text, or returns "" for the zero Site.
func (s Site) format(text string) string {
	if s == (Site{}) {
		return ""
	}
	return fmt.Sprintf(text, s)
}

// root is the module's directory, as stack traces have it. Files tell a frame's package
// where functions do not: a closure that is inlined takes the name of its caller.
var root = func() string {
	_, file, _, _ := runtime.Caller(0)
	return strings.TrimSuffix(file, "internal/observe/site.go")
}()

// isPlumbing reports whether f is in a package that a program's call passes through.
func isPlumbing(f runtime.Frame) bool {
	file, ours := strings.CutPrefix(f.File, root)
	return ours && !strings.HasSuffix(file, "_test.go") &&
		(strings.HasPrefix(file, "internal/") || slices.Contains([]string{"qp", "verbs", "verbs/verbstest", "cm"}, path.Dir(file)))
}

// caller returns the innermost frame that is not plumbing.
func (s Site) caller() runtime.Frame {
	used := slices.DeleteFunc(s[:], func(pc uintptr) bool { return pc == 0 })
	for frames := runtime.CallersFrames(used); ; {
		if f, more := frames.Next(); !more || !isPlumbing(f) {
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
func (s Site) InLibrary() bool {
	file := s.caller().File
	return path.Dir(file) == root+"cm/rsocket" && !strings.HasSuffix(file, "_test.go")
}
