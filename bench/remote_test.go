package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
	"github.com/goroce/goroce/verbs"
)

// startListener runs bench -listen until the test ends, and returns its address.
func startListener(t *testing.T) string {
	ctx, cancel := context.WithCancel(t.Context())
	said, stderr := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		run(ctx, []string{"-listen", "127.0.0.1:0"}, io.Discard, stderr)
		assert.NoError(t, stderr.Close())
	})
	first, err := bufio.NewReader(said).ReadString('\n')
	running.Go(func() { _, _ = io.Copy(io.Discard, said) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	require.NoError(t, err)
	addr, ok := strings.CutPrefix(strings.TrimSpace(first), "bench: listening on ")
	require.True(t, ok, first)
	return addr
}

func TestBetweenHosts(t *testing.T) {
	connect := " -connect " + startListener(t)
	for line, results := range map[string]int{
		"send_lat": 1, "write_bw -qps 3 -size 1k..2k -mtu 1024 -loss 1%": 2, "socket_lat": 2,
	} {
		assert.Len(t, benchJSON(t, line+connect), results, line)
	}
	connectCleanly(t, "-conns 5"+connect, 5)

	status, _, stderr := bench(t, "read_lat -size 65M"+connect)
	assert.Equal(t, exitFailed, status)
	assert.Contains(t, stderr, "a listener allows buffers of at most 64 MiB")
}

func TestOverviewBetweenHostsLeavesOutWhatNeedsOne(t *testing.T) {
	cmd, err := parseCommand([]string{"-connect", "somewhere"})
	require.NoError(t, err)
	assert.Equal(t, "somewhere:18515", cmd.Remote)
	var names []string
	for _, sec := range cmd.plan {
		for _, s := range sec.Specs {
			names = append(names, s.Test)
			assert.NoError(t, measure.CheckRequest(s, verbs.MTU4096))
		}
	}
	assert.Subset(t, names, []string{"send_lat", "read_bw", "socket_bw", "tcp_lat"})
	assert.NotContains(t, names, "udp_bw")
	assert.NotContains(t, names, "memmove")
}

func TestListenerRefuses(t *testing.T) {
	addr := startListener(t)
	greeting := fmt.Sprintf(`{"goroce_bench":%d,"mtu":1024}`+"\n", measure.Protocol)
	request := func(c measure.Address, change func(*measure.Spec)) string {
		s := measure.Verbs("write_bw", measure.UDP, 64)
		s.MTU = verbs.MTU1024
		change(&s)
		lines := bytes.NewBufferString(greeting)
		require.NoError(t, errors.Join(json.NewEncoder(lines).Encode(s), json.NewEncoder(lines).Encode(c)))
		return lines.String()
	}
	asking := func(change func(*measure.Spec)) string { return request(measure.Address{}, change) }
	elsewhere := measure.Address{QPs: []verbs.Endpoint{{Addr: netip.MustParseAddrPort("127.0.0.2:4791"), QPN: 9}}}
	for want, said := range map[string]string{
		"is not bench":                "hello\n",
		"speaks version 999":          `{"goroce_bench":999}` + "\n",
		"a line of more than":         greeting + strings.Repeat("x", 128*measure.MaxRemoteQPs),
		"in place of a *measure.Spec": greeting + "[]\n",
		"does not run between hosts":  asking(func(s *measure.Spec) { s.Test = "keys" }),
		"-qps is 0":                   asking(func(s *measure.Spec) { s.QPs = 0 }),
		"at most 16384 QPs":           asking(func(s *measure.Spec) { s.QPs = 20000 }),
		"65536 for -qps times -chain": asking(func(s *measure.Spec) { s.QPs, s.Chain = 100, 1000 }),
		"lower -size or -rcvbuf":      asking(func(s *measure.Spec) { s.RcvBuf = measure.GiB }),
		"buffers of at most": asking(func(s *measure.Spec) {
			s.Test, s.Conns, s.Type, s.Iters, s.Size = "connect", 1000, "rc", 1, 100*measure.KiB
		}),
		"carries only 1024":          asking(func(s *measure.Spec) { s.MTU = verbs.MTU4096 }),
		"but names 127.0.0.2":        request(elsewhere, func(*measure.Spec) {}),
		"the peer has 0 QPs, want 1": asking(func(*measure.Spec) {}), // from the server itself
	} {
		conn, err := net.Dial("tcp", addr)
		require.NoError(t, err)
		_, err = io.WriteString(conn, said)
		require.NoError(t, err)
		answer, err := io.ReadAll(conn)
		assert.NoError(t, err, want)
		assert.Contains(t, string(answer), want)
		assert.NoError(t, conn.Close())
	}
	assert.Len(t, benchJSON(t, "atomic_lat -connect "+addr), 1, "it carries on")
}

func TestClientNamesTheVersions(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			_, _ = io.WriteString(conn, `{"goroce_bench":999}`+"\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	status, _, stderr := bench(t, "send_lat -connect "+l.Addr().String())
	assert.Equal(t, exitFailed, status)
	assert.Contains(t, stderr, fmt.Sprintf("speaks version 999 of bench's protocol, and this one %d", measure.Protocol))
}
