package peers

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// runPair runs a program as a server and as its client, and returns columns of
// the client's result. Neither process outlives the call.
func runPair(ctx context.Context, path string, env []string, d time.Duration,
	args func(port string) (server, client []string), columns ...int,
) ([]float64, error) {
	limit := 30*time.Second + 10*d
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %v: it needs two idle cores", limit))
	defer cancel()
	fail := func(err error, out string) ([]float64, error) {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, fmt.Errorf("%s: %w; it printed %q", path, err, strings.TrimSpace(out[max(len(out)-300, 0):]))
	}
	command := func(args []string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, path, args...)
		cmd.Env, cmd.WaitDelay = append(os.Environ(), env...), time.Second
		return cmd
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	serverArgs, clientArgs := args(strconv.Itoa(port))

	var serverOut strings.Builder
	server := command(serverArgs)
	server.Stdout, server.Stderr = &serverOut, &serverOut
	if err := server.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = server.Wait() // its state is read below, and after a run it is killed
		close(exited)
	}()
	defer func() {
		cancel()
		<-exited
	}()
	for !listening(port) {
		select {
		case <-exited:
			return fail(fmt.Errorf("the server ended with %v", server.ProcessState), serverOut.String())
		case <-time.After(10 * time.Millisecond):
		}
	}

	out, err := command(clientArgs).CombinedOutput()
	if err != nil {
		return fail(err, string(out))
	}
	row, err := parseColumns(string(out), columns)
	if err != nil {
		return fail(err, string(out))
	}
	return row, nil
}

func freePort() (int, error) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}

// listening asks the kernel, as either server would take a probe for its client.
func listening(port int) bool {
	const stateListen = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // a kernel may lack IPv6
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > 3 && f[3] == stateListen && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
				return true
			}
		}
	}
	return false
}
