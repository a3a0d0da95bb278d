//go:build interop && linux

package programs

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestADaemonGetsDataInTheSharedMemoryThatItsParentRegistered(t *testing.T) {
	assert.Empty(t, run{script: "memory_cases shared_daemon"}.quietly(t))
}

func TestRequestsFailIfADaemonLacksTheRegisteredPages(t *testing.T) {
	for _, name := range []string{"private_daemon", "remapped_daemon"} {
		t.Run(name, func(t *testing.T) {
			_, ours := succeed(t, run{script: "memory_cases " + name}.command(t))
			assert.Regexp(t, `local protection error: .*has exited or called exec.*register after the fork`, ours)
		})
	}
}

func TestAPeerThatIsExitingAnswersNothing(t *testing.T) {
	_, ours := succeed(t, run{script: "memory_cases exiting_peer"}.command(t))
	for line := range strings.Lines(ours) {
		assert.Contains(t, line, "retries exceeded", "only the survivor is told")
	}
}

func TestTheMemlockLimitThatARunStartsWithDoesNotCount(t *testing.T) {
	out, _ := succeed(t, asNobody(t, "bash", "-ec", "ulimit -l 60; goroce run -- memory_cases beyond_inherited_memlock"))
	assert.Empty(t, out)
}

func TestRootHasNoMemlockLimitAndMayHaveAReservedQKey(t *testing.T) {
	out, _ := succeed(t, exec.CommandContext(t.Context(), bin+"/goroce", "run", "-net", "sim", "--", bin+"/memory_cases", "as_root"))
	assert.Empty(t, out)
}

func TestOnlyRegionsOnDemandNeedNoPages(t *testing.T) {
	_, ours := succeed(t, run{script: "memory_cases on_demand"}.command(t))
	assert.Contains(t, ours, "more than the machine's memory")
}

func TestAdvertisedQueuesFitDockersSharedMemory(t *testing.T) {
	const script = `mount -t tmpfs -o size=64m shm /dev/shm; "$0/goroce" run -net sim -- "$0/memory_cases" advertised_queues`
	out, _ := succeed(t, exec.CommandContext(t.Context(), "unshare", "-m", "sh", "-ec", script, bin))
	assert.Empty(t, out)
}

// Debian 12's rdma-core has the bug.
func TestExtendedCQsOfAFaultyProviderGetOneWarning(t *testing.T) {
	_, ours := succeed(t, run{script: "memory_cases extended_cqs; memory_cases extended_cqs"}.command(t))
	assert.Regexp(t, `^goroce: memory_cases\[\d+\]: .*ibv_next_poll.*rdma-core 55 or later.*\n$`, ours)
	assert.Empty(t, run{script: "memory_cases classic_cq"}.quietly(t))
}
