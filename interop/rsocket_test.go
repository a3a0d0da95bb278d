//go:build interop && linux

package interop

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm/rsocket"
	"github.com/goroce/goroce/internal/rig"
	"github.com/goroce/goroce/verbs"
)

const rspreload = "LD_PRELOAD=/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so"

func openSocketDevice(t *testing.T, f family) *verbs.Device {
	dev, err := verbs.Open(f.host.String(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

// An rstream is one run of the stock tool: -S, -C and -I, and its other flags.
type rstream struct {
	size, count, iterations int
	flags                   string
	family                  family
}

func TestRstream(t *testing.T) {
	port := uint16(7500)
	for _, r := range []rstream{
		{65536, 10, 2, "", ipv4},
		{1000, 10, 2, "", ipv4},
		{65536, 10, 2, "", ipv6},
		{1, 1000, 2, "-T b", ipv4},            // more messages than either side has credits
		{100_001, 5, 2, "-T a -B 8192", ipv4}, // through rpoll, with buffers that turn over
	} {
		for _, role := range []string{"client", "server"} {
			port++
			t.Run(fmt.Sprintf("%s/%d_bytes/goroce_%s", r.family.name, r.size, role), func(t *testing.T) {
				// It exits 0 even if verification fails, but then prints no result.
				assert.Regexp(t, `(?m)^custom +\S+ +\S+ +2 .*\d$`, r.play(t, role == "client", port))
			})
		}
	}
}

// play requires both sides to succeed, and returns the tool's output.
func (r rstream) play(t *testing.T, weCall bool, port uint16) string {
	ctx, cancel := context.WithTimeout(t.Context(), longestWait)
	defer cancel()
	dev := openSocketDevice(t, r.family)
	args := strings.Fields(fmt.Sprintf("rstream -T v -S %d -C %d -I %d -p %d %s", r.size, r.count, r.iterations, port, r.flags))
	var (
		c    net.Conn
		wait func() string
	)
	if weCall {
		wait = start(t, inGuest(ctx, append(args, "-b", r.family.guest.String())...), "")
		var err error
		for { // it says nothing when it listens
			c, err = rsocket.Dial(ctx, dev, netip.AddrPortFrom(r.family.guest, port).String(), nil)
			if !errors.Is(err, syscall.ECONNREFUSED) {
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
		require.NoError(t, err)
	} else {
		l, err := rsocket.Listen(dev, port, nil)
		require.NoError(t, err)
		context.AfterFunc(ctx, func() { _ = l.Close() })
		wait = start(t, inGuest(ctx, append(args, "-s", r.family.host.String())...), "")
		c, err = l.Accept()
		require.NoError(t, err)
	}
	require.NoError(t, c.SetDeadline(time.Now().Add(longestWait)))
	r.converse(t, c, weCall)
	_, err := c.Read(make([]byte, 1))
	require.Equal(t, io.EOF, err)
	require.NoError(t, c.Close())
	out := wait()
	t.Log(out)
	return out
}

// converse plays the tool's part: the client's messages and then the server's, first
// one of 16 bytes and then each iteration's. Each way the bytes count up from zero.
func (r rstream) converse(t *testing.T, c net.Conn, first bool) {
	var sent, received byte
	next := func(counter *byte, size int) []byte {
		b := make([]byte, size)
		for i := range b {
			b[i] = *counter
			*counter++
		}
		return b
	}
	exchange := func(size, count int) {
		for _, sending := range []bool{first, !first} {
			for range count {
				if sending {
					_, err := c.Write(next(&sent, size))
					require.NoError(t, err)
					continue
				}
				got := make([]byte, size)
				_, err := io.ReadFull(c, got)
				require.NoError(t, err)
				require.True(t, bytes.Equal(next(&received, size), got), "wrong data")
			}
		}
	}
	exchange(16, 1)
	for range r.iterations {
		exchange(r.size, r.count)
	}
}

// Nothing listens on TCP, so a page can only have come through rsockets.
func TestCurlFetchesFromTheExample(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*longestWait)
	defer cancel()
	example := filepath.Join(os.Getenv(binVariable), "http")
	start(t, exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", example, "../examples/http"), "")()
	server := exec.CommandContext(ctx, example, "-addr", ipv4.host.String(), "-port", "8080")
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	wait := start(t, server, "serving")

	page := start(t, inGuest(ctx, "env", rspreload, "curl", "-q", "-fsS", "--noproxy", "*", "http://10.77.0.1:8080/"), "")()
	assert.Regexp(t, `^Hello, 10\.77\.0\.2:\d+\. This page came over RDMA\.\n$`, page)
	require.NoError(t, server.Process.Signal(os.Interrupt))
	wait()
}

// The end of an HTTP/1.0 body is that of the stream, so this tests Close too.
func TestCurlUploadsAndDownloads(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*longestWait)
	defer cancel()
	data := make([]byte, 2<<20)
	rig.Fill(data, 1)
	file := filepath.Join(os.Getenv("RXE_VM_SHARE"), "upload")
	require.NoError(t, os.WriteFile(file, data, 0o600))

	const port = 8081
	l, err := rsocket.Listen(openSocketDevice(t, ipv4), port, nil)
	require.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		_, err = w.Write(body)
		assert.NoError(t, err)
	})}
	served := make(chan error, 1)
	go func() { served <- server.Serve(l) }()

	curl := []string{"curl", "-q", "-fsS", "--noproxy", "*", "--http1.0", "-T", file, "-o", file + ".echo", "http://10.77.0.1:" + strconv.Itoa(port) + "/"}
	start(t, inGuest(ctx, slices.Concat([]string{"env", rspreload}, curl)...), "")()
	echo, err := os.ReadFile(file + ".echo")
	require.NoError(t, err)
	assert.Equal(t, sha256.Sum256(data), sha256.Sum256(echo))
	require.NoError(t, server.Close())
	assert.ErrorIs(t, <-served, http.ErrServerClosed)
}

// The peer takes no completion, and so posts no receive, until our device has closed.
func TestBusyRsocketPeerGetsEveryWrite(t *testing.T) {
	const port = "8082"
	ctx, cancel := context.WithTimeout(t.Context(), 2*longestWait)
	defer cancel()
	path := built(t, "rspeer", []string{"gcc", "-O2", "-Wall", "-Wextra", "-Werror"}, "testdata/rspeer.c", "-lrdmacm")
	resume := filepath.Join(os.Getenv("RXE_VM_SHARE"), "resume")
	wait := start(t, inGuest(ctx, path, ipv4.guest.String(), port, resume), "listening")

	dev := openSocketDevice(t, ipv4)
	c, err := rsocket.Dial(ctx, dev, net.JoinHostPort(ipv4.guest.String(), port), nil)
	require.NoError(t, err)
	written := 0
	for err == nil { // until the credits are spent
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(2*time.Second)))
		var n int
		n, err = c.Write(make([]byte, 100))
		written += n
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, c.CloseWrite())
	require.NoError(t, c.Close())
	assert.Zero(t, dev.Counters()["rcvd_rnr_err"])
	require.NoError(t, dev.Close())

	require.NoError(t, os.WriteFile(resume, nil, 0o600))
	assert.Contains(t, wait(), fmt.Sprintf("read %d bytes", written))
	assert.Greater(t, written, 300*100)
}
