//go:build interop && linux

package interop

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var rdmaCore = flag.String("rdma-core", "", "the prefix of an rdma-core for TestDifferential to use in place of the system's")

// Each program in testdata/differential puts questions to a device, and prints lines of the form
// "question: answer". Its argument is the device's IPv4 address. goroce must answer as rxe does,
// but for the table in differences_test.go. To see the answers, use -v.
func TestDifferential(t *testing.T) {
	sources, err := filepath.Glob("testdata/differential/*.c")
	require.NoError(t, err)
	require.NotEmpty(t, sources)
	for program := range differences {
		assert.Contains(t, sources, "testdata/differential/"+program+".c", "the table has a program that does not exist")
	}
	for _, source := range sources {
		program := strings.TrimSuffix(filepath.Base(source), ".c")
		t.Run(program, func(t *testing.T) {
			path := buildQuestions(t, program, source)
			onRxe := inGuest(t.Context(), "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", path, ipv4.guest.String())
			questions, want := answersOf(t, onRxe)
			asked, got := answersOf(t, underRun(t, ipv4, "exec "+path+" "+ipv4.host.String()))
			require.Equal(t, questions, asked, "the program must ask the same of both")

			for _, d := range differences[program] {
				assert.NotEqual(t, d.rxe, d.goroce, "%s: the table's answers do not differ", d.question)
				assert.Equal(t, d.rxe, want[d.question], "%s: rxe does not answer as the table says", d.question)
				want[d.question] = d.goroce
			}
			for _, question := range questions {
				if got[question] == want[question] {
					t.Logf("%s: %s", question, got[question])
				} else {
					t.Errorf("%s: got %q, want %q", question, got[question], want[question])
				}
			}
		})
	}
}

func buildQuestions(t *testing.T, program, source string) (path string) {
	compiler := []string{"gcc", "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread"}
	if *rdmaCore != "" {
		compiler = append(compiler, "-I"+*rdmaCore+"/include", "-L"+*rdmaCore+"/lib", "-Wl,-rpath,"+*rdmaCore+"/lib")
	}
	path = built(t, "differential_"+program, compiler, source, "-lrdmacm", "-libverbs")
	require.NoError(t, os.Chmod(path, 0o755))
	return path
}

// answersOf runs a program, and returns its questions in order. Only its stdout counts, since
// goroce explains each failure on stderr. A guest has no stderr of its own.
func answersOf(t *testing.T, cmd *exec.Cmd) (questions []string, answers map[string]string) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%v:\n%s%s", cmd, out, &stderr)
	answers = map[string]string{}
	for line := range strings.Lines(string(out)) {
		question, answer, found := strings.Cut(strings.TrimSpace(line), ": ")
		require.True(t, found, "%v printed a line that is no answer: %s", cmd, line)
		require.NotContains(t, answers, question, "%v asked it twice", cmd)
		questions = append(questions, question)
		answers[question] = answer
	}
	require.NotEmpty(t, questions, "%v printed nothing", cmd)
	return questions, answers
}
