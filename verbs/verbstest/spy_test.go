package verbstest_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs/verbstest"
)

// A spy is a test whose failure is only recorded.
type spy struct {
	cleanups       []func()
	errors, logged []string
}

func (s *spy) Name() string                 { return "TestSpy/a+b" }
func (s *spy) Helper()                      {}
func (s *spy) Cleanup(f func())             { s.cleanups = append(s.cleanups, f) }
func (s *spy) Failed() bool                 { return len(s.errors) > 0 }
func (s *spy) Logf(f string, args ...any)   { s.logged = append(s.logged, fmt.Sprintf(f, args...)) }
func (s *spy) Errorf(f string, args ...any) { s.errors = append(s.errors, fmt.Sprintf(f, args...)) }

func (s *spy) Fatalf(f string, args ...any) {
	s.Errorf(f, args...)
	runtime.Goexit()
}

// spyOn runs test and its cleanups.
func spyOn(test func(verbstest.TB)) *spy {
	s, done := &spy{}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, f := range slices.Backward(s.cleanups) {
				f()
			}
		}()
		test(s)
	}()
	<-done
	return s
}

// failure returns the one failure of a test.
func failure(t *testing.T, test func(verbstest.TB)) string {
	t.Helper()
	s := spyOn(test)
	require.Len(t, s.errors, 1, strings.Join(s.errors, "\n"))
	return s.errors[0]
}

// keepCapturesHere keeps spies from littering.
func keepCapturesHere(t *testing.T) { t.Setenv("GOROCE_CAPTURES", t.TempDir()) }

// bothNetworks runs test on the fabric, in virtual time, and over UDP.
func bothNetworks(t *testing.T, test func(*testing.T, *verbstest.Config)) {
	keepCapturesHere(t)
	t.Run("sim", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, &verbstest.Config{}) }) })
	t.Run("udp", func(t *testing.T) { test(t, &verbstest.Config{Network: udp.New(nil)}) })
}

// nextLine returns the place of the line after the caller's, as reports give it.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file[strings.LastIndex(file, "/")+1:], line+1)
}

func check[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
