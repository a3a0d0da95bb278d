package measure

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// allowedCores returns the lists of cores of this process's threads and of a child, without repeats.
func allowedCores(t *testing.T) map[string]bool {
	text, err := exec.Command("cat", "/proc/self/status").Output()
	require.NoError(t, err)
	files, err := filepath.Glob("/proc/self/task/*/status")
	require.NoError(t, err)
	for _, file := range files {
		status, _ := os.ReadFile(file) // the thread may have ended
		text = append(text, status...)
	}
	lists := map[string]bool{}
	for _, m := range regexp.MustCompile(`Cpus_allowed_list:\s*(\S+)`).FindAllSubmatch(text, -1) {
		lists[string(m[1])] = true
	}
	return lists
}

func TestConfineHoldsEveryThreadAndLetsGo(t *testing.T) {
	cores, procs := allowedCores(t), runtime.GOMAXPROCS(0)
	e := newEnv(t.Context(), Spec{OneCore: true, Procs: procs + 1})
	require.NoError(t, e.confine())
	confined := allowedCores(t)
	assert.Len(t, confined, 1)
	for list := range confined {
		assert.Regexp(t, `^\d+$`, list)
	}
	assert.Equal(t, procs+1, runtime.GOMAXPROCS(0))

	require.NoError(t, e.Close())
	assert.Equal(t, cores, allowedCores(t))
	assert.Equal(t, procs, runtime.GOMAXPROCS(0))
}
