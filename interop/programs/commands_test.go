//go:build interop && linux

package programs

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkCommands reports what libibverbs' calls take, as the program that makes them sees it.
// The last two cases have 64 processes poll for their WRITEs.
func BenchmarkCommands(b *testing.B) {
	for _, name := range []string{"mr_4k", "mr_1m", "arm", "pd", "cq", "qp", "modify", "napping", "spinning"} {
		b.Run(name, func(b *testing.B) {
			out, err := exec.CommandContext(b.Context(), bin+"/goroce", "run", "--", bin+"/command_times", name, strconv.Itoa(b.N)).CombinedOutput()
			require.NoError(b, err, "%s", out)
			b.ReportMetric(0, "ns/op") // which would count the start of the run
			for line := range strings.Lines(address.ReplaceAllString(string(out), "")) {
				var nanoseconds float64
				var command string
				_, err := fmt.Sscan(line, &nanoseconds, &command)
				require.NoError(b, err, "%s", out)
				b.ReportMetric(nanoseconds, "ns/"+command)
			}
		})
	}
}
