//go:build interop && linux

package programs

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRdmaCoreSuite(t *testing.T) {
	const script = `cp -r /usr/share/doc/rdma-core/tests .; gunzip -r tests; /usr/bin/python3 tests/run_tests.py -v`
	for _, c := range []struct {
		run
		leastPasses int
	}{
		{run{options: "-quiet", script: script}, 100},
		{run{options: "-quiet -sysfs", script: script, unconfined: true}, 105},
	} {
		t.Run(c.options, func(t *testing.T) {
			out := c.quietly(t)
			assert.GreaterOrEqual(t, len(regexp.MustCompile(`(?m)\bok$`).FindAllString(out, -1)), c.leastPasses)
		})
	}
}
