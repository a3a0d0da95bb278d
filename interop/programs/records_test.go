//go:build interop && linux

package programs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// outside runs a script that starts its own runs.
func outside(t *testing.T, script string) string {
	t.Helper()
	out, _ := succeed(t, asNobody(t, "confine", "bash", "-ec", "set -o pipefail; "+script))
	return out
}

// The reader starts only when the programs have finished, some 75,000 lines behind.
func TestATraceWaitsForItsReader(t *testing.T) {
	const writes = functions + `tcp_pair ib_write_bw -F -s 8 -n 25000 >client.out; echo >finished`
	out := outside(t, `mkfifo finished; cat >script <<'END'`+writes+`
END
		goroce run -trace -- bash -e script 2>&1 | { read <finished; grep -c msg=post_send; }`)
	assert.Equal(t, "25000\n", out)
}

func TestADaemonIsTracedAndCaptured(t *testing.T) {
	out := outside(t, `mkfifo ended
		{ { goroce run -trace -capture - -- setsid -f sh -c 'read x <ended; verbs_cases statuses'; echo >ended; } 2>&3 | goroce show - >ladder; } 3>&1 | cat
		cat ladder`)
	assert.Equal(t, 3, strings.Count(out, "msg=post_send"), out)
	assert.GreaterOrEqual(t, strings.Count(out, "RC WRITE Only"), 3, out)
}

func TestADaemonsFailuresAreReportedToAFile(t *testing.T) {
	out := outside(t, functions+`mkfifo ended
		goroce run -- setsid -f sh -c 'read x <ended; verbs_cases stale_rkey' 2>log; echo >ended
		await_line 'remote access error' log; cat log`)
	assert.Regexp(t, `goroce: verbs_cases\[\d+\]: send request 7`, out)
}

func TestACaptureOnStdoutCanBeWatched(t *testing.T) {
	// The command ends only when the reader has seen a packet's payload.
	out := outside(t, functions+`mkfifo seen
		goroce run -capture - -- bash -c "$(declare -f await_cm cm_pair); cm_pair 7174 'rping -s -C 1' 'rping -c -a 127.0.0.1 -C 1'; read <seen; echo finished" |
			{ exec 3<&0; cat <&3 >file & await_line rdma-ping-0 file; echo >seen; wait $!; }
		goroce show file`)
	assert.Contains(t, out, "finished\n")
	assert.Contains(t, out, "RC WRITE Only")
}
