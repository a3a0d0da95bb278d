package main

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/transport/udp"
	"github.com/goroce/goroce/verbs"
	"github.com/goroce/goroce/verbs/verbstest"
)

// A process is a run in the background.
type process struct {
	interrupt context.CancelFunc
	lines     chan string // closed when it ends
	err       error
}

func (p *process) Write(line []byte) (int, error) {
	p.lines <- string(line)
	return len(line), nil
}

func start(t *testing.T, line string) *process {
	return startOn(t, verbstest.NewNet(t, &verbstest.Config{Network: udp.New(nil)}), line) // reports any misuse
}

func startOn(t *testing.T, net *verbstest.Net, line string) *process {
	opt := parse(t, line)
	opt.device = net.DeviceConfig()
	ctx, cancel := context.WithCancel(t.Context())
	p := &process{interrupt: cancel, lines: make(chan string, 100)}
	go func() {
		defer close(p.lines)
		p.err = run(ctx, opt, p)
	}()
	t.Cleanup(func() { _, _ = p.wait() })
	return p
}

// wait returns the rest of the output, and the outcome.
func (p *process) wait() (string, error) {
	var out strings.Builder
	for line := range p.lines {
		out.WriteString(line)
	}
	return out.String(), p.err
}

func startServer(t *testing.T, flags string) (*process, cm.Addr) {
	p := start(t, "-s -a 127.0.0.1:0 -p0 "+flags)
	addr, ok := strings.CutPrefix(strings.TrimSpace(<-p.lines), "listening on ")
	require.True(t, ok)
	device, port, _ := strings.Cut(addr, "/")
	n, err := strconv.Atoi(port)
	require.NoError(t, err)
	return p, cm.Addr{Device: netip.MustParseAddrPort(device), Port: uint16(n)}
}

func startClient(t *testing.T, to cm.Addr, flags string) *process {
	return start(t, fmt.Sprintf("-c -a %v -p %d %s", to.Device, to.Port, flags))
}

func openDevice(t *testing.T) *verbs.Device {
	dev, err := verbs.Open("127.0.0.1:0", nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func TestPingText(t *testing.T) {
	assert.Equal(t, "rdma-ping-0: ABCDEFGHIJKL\x00", string(pingText(0, minSize)))
	assert.Equal(t, "rdma-ping-55: xyzABCDEFGH\x00", string(pingText(55, minSize)))
	assert.Equal(t, "rdma-ping-59: BCDEFGHIJKL\x00", string(pingText(59, minSize)))
}

func TestBothEndsSeeEveryPing(t *testing.T) {
	for _, size := range []int{minSize, 4097, maxSize} {
		server, addr := startServer(t, "-v")
		clientOut, err := startClient(t, addr, fmt.Sprint("-Vv -C3 -S", size)).wait()
		require.NoError(t, err)
		serverOut, err := server.wait()
		require.NoError(t, err)
		for n := range 3 {
			line := fmt.Sprintf("ping data: %s\n", pingText(n, size)[:size-1])
			assert.Contains(t, clientOut, line)
			assert.Contains(t, serverOut, "server "+line)
		}
		assert.Contains(t, clientOut, fmt.Sprintf("3 pings of %d bytes", size))
	}
}

func TestSurvivesAnyTiming(t *testing.T) {
	verbstest.Explore(t, 100, func(t *testing.T) {
		net := verbstest.NewNet(t, nil)
		server := startOn(t, net, "-s -a 10.0.0.1")
		require.Contains(t, <-server.lines, "listening on")
		out, err := startOn(t, net, "-c -I 10.0.0.2 -a 10.0.0.1 -V -C5 -S5000").wait()
		require.NoError(t, err)
		assert.Contains(t, out, "5 pings of 5000 bytes")
		_, err = server.wait()
		require.NoError(t, err)
	})
}

func TestAPersistentServerTakesClientsAtOnce(t *testing.T) {
	server, addr := startServer(t, "-P")
	var clients []*process
	for range 4 {
		clients = append(clients, startClient(t, addr, "-V -C50"))
	}
	for _, c := range clients {
		out, err := c.wait()
		require.NoError(t, err)
		assert.Contains(t, out, "50 pings")
		assert.Contains(t, <-server.lines, "has disconnected")
	}
	server.interrupt()
	_, err := server.wait()
	assert.NoError(t, err)
}

func TestAnInterruptReachesThePeer(t *testing.T) {
	for _, victim := range []string{"client", "server"} {
		server, addr := startServer(t, "")
		client := startClient(t, addr, "-v")
		require.Contains(t, <-client.lines, "connecting")
		require.Contains(t, <-client.lines, "ping data")
		map[string]*process{"client": client, "server": server}[victim].interrupt()

		_, err := client.wait()
		if victim == "client" {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, cm.ErrDisconnected)
		}
		_, err = server.wait()
		assert.NoError(t, err)
	}
}

func TestValidationCatchesAWrongByte(t *testing.T) {
	dev := openDevice(t)
	l, err := cm.Listen(dev, 0, nil)
	require.NoError(t, err)
	client := startClient(t, l.Addr(), "-V -C1")
	r, err := l.Next(t.Context())
	require.NoError(t, err)
	e, err := newEnd(dev)
	require.NoError(t, err)
	_, err = r.Accept(e.qp, params)
	require.NoError(t, err)
	text, err := fetch(t.Context(), e, make([]byte, maxSize))
	require.NoError(t, err)
	text[13] = '!'
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(func() { _ = giveBack(t.Context(), e, text) }) // the client's verdict is what counts

	_, err = client.wait()
	assert.EqualError(t, err, "ping 0: byte 13 came back as 0x21, not 0x41")
}

func TestTheServerRefusesBadAdverts(t *testing.T) {
	ctx := t.Context()
	// The server may hang up before it acknowledges, so a last send can fail.
	for want, misbehave := range map[string]func(*client){
		"its message has 5 bytes, not 16": func(c *client) { _ = c.do(ctx, verbs.OpSend, []byte("hello"), advert{}) },
		"the limit is 65535":              func(c *client) { _ = c.send(ctx, advert{Length: maxSize + 1}) },
		"the client has room for 0": func(c *client) {
			require.NoError(t, c.send(ctx, advert{c.sourceMR.Addr(), c.sourceMR.RKey(), minSize}))
			_, err := c.receive(ctx)
			require.NoError(t, err)
			_ = c.send(ctx, advert{})
		},
	} {
		server, addr := startServer(t, "")
		c, err := newClient(openDevice(t), minSize)
		require.NoError(t, err)
		_, err = cm.Connect(ctx, c.qp, addr, params)
		require.NoError(t, err)
		misbehave(c)
		_, err = server.wait()
		assert.ErrorContains(t, err, want)
	}
}

func TestBadAddresses(t *testing.T) {
	taken := openDevice(t).Addr().String()
	for line, want := range map[string]string{
		"-c -a " + taken:                  "rejected",
		"-c -a " + taken + " -I " + taken: "is taken",
		"-s -a " + taken:                  "is taken",
		"-s -a 127.0.0.1:70000":           "-a: ",
		"-c -a 127.0.0.1:0":               "the very address",
		"-c -a ::":                        "the very address",
		"-c -a " + taken + " -I :70000":   "-I: ",
	} {
		assert.ErrorContains(t, run(t.Context(), parse(t, line), io.Discard), want, line)
	}
}
