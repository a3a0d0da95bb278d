package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

// mockEnv says how a mock peer misbehaves, if it does.
const mockEnv = "GOROCE_BENCH_MOCK"

// Under the name of a peer's program, the test binary plays that.
func init() {
	switch name := filepath.Base(os.Args[0]); name {
	case measure.GoroceProgram: // run -- command
		panic(syscall.Exec(os.Args[3], os.Args[3:], os.Environ()))
	case measure.UCXProgram, measure.LibfabricProgram, measure.SendLatProgram, measure.WriteBWProgram:
		if err := mockPeer(name, os.Args[1:], os.Getenv(mockEnv)); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func mockPeer(name string, args []string, fault string) error {
	isClient, portFlag := slices.Contains(args, "127.0.0.1"), "-p"
	row := "|  Test  | # iterations | 50.0%ile |\n  200  6.5  7.0  8.0  9.21  9.21  100000  125000"
	switch {
	case strings.HasPrefix(os.Getenv("UCX_TLS"), "posix"):
		row = "200  0.5  7.0  8.0  9.21  9.21  100000  250000"
	case name == measure.SendLatProgram:
		row = "64  100  23.21  1308.62  44.90  85.80  197.33  1308.62  1308.62\n-----"
	case name == measure.WriteBWProgram:
		row = "1048576  10  7.78  6.00  0.000715\n-----"
	case name == measure.LibfabricProgram:
		row = "bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec\n64  100  =100  12k  1.17s  5.33  12.00  0.08"
		portFlag = "-B"
		if isClient {
			portFlag = "-P"
		}
	}
	addr := "127.0.0.1:" + args[slices.Index(args, portFlag)+1]
	if isClient {
		if _, err := net.Dial("tcp", addr); err != nil || fault == "silent" {
			return err
		}
		_, err := fmt.Println(row)
		return err
	}
	if fault == "broken" {
		return fmt.Errorf("no such transport")
	}
	l, err := net.Listen("tcp", addr)
	for err == nil { // until it is killed
		_, err = l.Accept()
	}
	return err
}

// installMocks makes those programs all that there is to find.
func installMocks(t *testing.T, programs ...string) (dir string) {
	self, err := os.Executable()
	require.NoError(t, err)
	dir = t.TempDir()
	for _, program := range programs {
		require.NoError(t, os.Symlink(self, filepath.Join(dir, program)))
	}
	t.Setenv("PATH", dir)
	t.Setenv("GOROCE_UCX_PERFTEST", "")
	t.Setenv("GOROCE_FI_PINGPONG", "")
	return dir
}

func TestSweepWithPeers(t *testing.T) {
	file := filepath.Join(installMocks(t, measure.UCXProgram, measure.LibfabricProgram), "sweep.svg")
	results := benchJSON(t, "sweep -peers -net sim -size 4000 -svg "+file)
	require.Len(t, results, 9)
	assert.Subset(t, results[1], map[string]any{"test": "ucx_send", "p50_us": 6.5})
	assert.Subset(t, results[2], map[string]any{"test": "send_lat", "net": "shm"})
	assert.Subset(t, results[3], map[string]any{"test": "ucx_shm_send", "p50_us": 0.5})
	assert.Subset(t, results[4], map[string]any{"test": "fi_send", "p50_us": 12.0})
	assert.Subset(t, results[6], map[string]any{"test": "ucx_write", "gb_per_s": 0.5, "mmsg_per_s": 0.125})
	svg, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, curve := range []string{"goroce in process", "goroce over shm", "UCX over TCP", "UCX over shared memory"} {
		assert.Equal(t, 2, strings.Count(string(svg), curve), curve)
	}
}

func TestPerftestUnderGoroceRun(t *testing.T) {
	const line = "compare -peers -only ^goroce.run -rounds 1 -duration 1ms"
	installMocks(t, measure.SendLatProgram, measure.WriteBWProgram)
	status, stdout, stderr := bench(t, line)
	assert.Equal(t, exitOK, status)
	assert.NotContains(t, stdout, "goroce run")
	assert.Contains(t, stderr, "perftest is left out: goroce is not on PATH")

	installMocks(t, measure.GoroceProgram, measure.SendLatProgram, measure.WriteBWProgram)
	status, stdout, stderr = bench(t, line)
	assert.Equal(t, exitOK, status, stderr)
	assert.Regexp(t, `ib_send_lat +44.9 µs +tcp_pingpong_netpoll_2proc`, stdout)
	assert.Regexp(t, `ib_write_bw +0.750 GB/s`, stdout)
	assert.Regexp(t, `process_vm_writev_1m|does not allow process_vm_writev`, stdout+stderr)

	t.Setenv(mockEnv, "broken")
	status, _, stderr = bench(t, line)
	assert.Equal(t, exitFailed, status)
	assert.Contains(t, stderr, "no such transport")
}

const compareAtomics = "compare -peers -only Fetch -rounds 1 -duration 1ms"

func TestPeersAreFoundOrSaidToBeMissing(t *testing.T) {
	ucx := filepath.Join(installMocks(t, measure.UCXProgram), measure.UCXProgram)
	installMocks(t)
	status, stdout, stderr := bench(t, compareAtomics)
	assert.Equal(t, exitOK, status)
	assert.NotContains(t, stdout, "UCX")
	assert.Contains(t, stderr, "UCX is left out: ucx_perftest is not on PATH")
	assert.Contains(t, stderr, "libfabric is left out")

	t.Setenv("GOROCE_UCX_PERFTEST", ucx)
	status, stdout, _ = bench(t, compareAtomics)
	assert.Equal(t, exitOK, status)
	assert.Regexp(t, `UCX +6.50 µs`, stdout)

	t.Setenv("GOROCE_UCX_PERFTEST", ucx+"2")
	status, _, stderr = bench(t, compareAtomics)
	assert.Equal(t, exitFailed, status)
	assert.Contains(t, stderr, "GOROCE_UCX_PERFTEST: ")
}

func TestAFailingPeerFailsCompareAfterTheTable(t *testing.T) {
	installMocks(t, measure.UCXProgram)
	for fault, want := range map[string]string{"broken": "no such transport", "silent": "no figures in its output"} {
		t.Setenv(mockEnv, fault)
		status, stdout, stderr := bench(t, compareAtomics)
		assert.Equal(t, exitFailed, status)
		assert.Contains(t, stdout, "Fetch-add")
		assert.Contains(t, stderr, want)
	}
}
