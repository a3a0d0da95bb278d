//go:build interop && linux

package interop

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/verbs"
)

// The numbers of enum ibv_wr_opcode and enum ibv_wc_opcode.
var (
	wrOpcodes = map[verbs.Op]uint64{
		verbs.OpWrite: 0, verbs.OpWriteImm: 1, verbs.OpSend: 2, verbs.OpSendImm: 3,
		verbs.OpRead: 4, verbs.OpCompareSwap: 5, verbs.OpFetchAdd: 6, verbs.OpSendInv: 9,
	}
	wcOpcodes = map[uint64]verbs.Op{
		0: verbs.OpSend, 1: verbs.OpWrite, 2: verbs.OpRead, 3: verbs.OpCompareSwap, 4: verbs.OpFetchAdd,
		5: verbs.OpBindMW, 9: verbs.OpAtomicWrite, 128: verbs.OpRecv, 129: verbs.OpRecvWriteImm,
	}
)

// linuxSide is the side in the guest. testdata/peer.c describes the commands.
type linuxSide struct {
	t       *testing.T
	conn    net.Conn
	answers *bufio.Reader
	setup   setup
	self    verbs.Endpoint
	memory  remote
}

func openLinux(t *testing.T, s setup, size int) *linuxSide {
	t.Helper()
	conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(ipv4.guest, peerPort).String(), longestWait)
	require.NoError(t, err)
	l := &linuxSide{t: t, conn: conn, answers: bufio.NewReader(conn), setup: s}
	t.Cleanup(l.close)

	opened := l.call("open", uint64(s.qpType()), uint64(size), qKey)
	l.memory = remote{opened[1], verbs.Key(opened[2])}
	l.self = verbs.Endpoint{
		Addr: netip.AddrPortFrom(s.family.guest, 0), QPN: verbs.QPN(opened[0]),
		PSN: 0xffffc0, // wraps soon
		MTU: s.mtu, ReadDepth: readDepth, QKey: qKey,
	}
	return l
}

// close waits for the peer's process to exit, so that its QP does not go on
// sending into the next test.
func (l *linuxSide) close() {
	defer l.conn.Close()
	assert.NoError(l.t, l.conn.SetDeadline(time.Now().Add(longestWait)))
	if l.conn.(*net.TCPConn).CloseWrite() == nil { // else it has gone already
		_, err := io.Copy(io.Discard, l.answers)
		assert.NoError(l.t, err)
	}
}

func (l *linuxSide) call(command string, args ...uint64) []uint64 {
	l.send(command, args...)
	return l.answer(command)
}

func (l *linuxSide) send(command string, args ...uint64) {
	for _, arg := range args {
		command += " " + strconv.FormatUint(arg, 10)
	}
	require.NoError(l.t, l.conn.SetDeadline(time.Now().Add(2*longestWait)))
	_, err := fmt.Fprintln(l.conn, command)
	require.NoError(l.t, err)
}

func (l *linuxSide) answer(command string) (results []uint64) {
	line, err := l.answers.ReadString('\n')
	require.NoError(l.t, err, "Linux's answer to %s", command)
	rest, ok := strings.CutPrefix(line, "ok")
	require.True(l.t, ok, "Linux's answer to %s: %s", command, line)
	for _, word := range strings.Fields(rest) {
		n, err := strconv.ParseUint(word, 10, 64)
		require.NoError(l.t, err)
		results = append(results, n)
	}
	return results
}

func (l *linuxSide) connect(peer verbs.Endpoint) {
	gid := peer.Addr.Addr().As16()
	high, low := binary.BigEndian.Uint64(gid[:]), binary.BigEndian.Uint64(gid[8:])
	if l.setup.datagrams {
		l.call("aim", l.setup.family.gidIndex, high, low, uint64(peer.QPN), uint64(peer.QKey))
		return
	}
	timeout := uint64(14) // 67 ms
	if l.setup.lossy {
		timeout = 12
	}
	l.call("connect", l.setup.family.gidIndex, high, low,
		uint64(peer.QPN), uint64(peer.PSN), uint64(l.self.PSN), uint64(l.self.MTU), readDepth, timeout)
}

func (l *linuxSide) region() remote { return l.memory }

func (l *linuxSide) store(offset int, data []byte) {
	l.send("store", uint64(offset), uint64(len(data)))
	_, err := l.conn.Write(data)
	require.NoError(l.t, err)
	l.answer("store")
}

func (l *linuxSide) load(offset, length int) []byte {
	l.call("load", uint64(offset), uint64(length))
	data := make([]byte, length)
	_, err := io.ReadFull(l.answers, data)
	require.NoError(l.t, err)
	return data
}

func (l *linuxSide) postRecv(id uint64, offset, length int) {
	l.call("recv", id, uint64(offset), uint64(length))
}

func (l *linuxSide) postSend(chain ...request) {
	if r := chain[0]; r.Op == verbs.OpAtomicWrite && len(chain) == 1 {
		l.call("atomic_write", r.ID, uint64(r.Flags), uint64(r.offset), r.RemoteAddr, uint64(r.RKey))
		return
	}
	for _, r := range chain {
		opcode, ok := wrOpcodes[r.Op]
		require.True(l.t, ok, "the peer cannot chain %v", r.Op)
		compareOrAdd := r.Compare
		if r.Op == verbs.OpFetchAdd {
			compareOrAdd = r.Add
		}
		if r.Op == verbs.OpSendInv {
			r.RKey = r.InvalidateKey
		}
		l.call("stage", r.ID, opcode, uint64(r.Flags), uint64(r.offset), uint64(r.length),
			r.RemoteAddr, uint64(r.RKey), uint64(r.Imm), compareOrAdd, r.Swap)
	}
	l.call("post")
}

func (l *linuxSide) bindWindow(offset, length int) remote {
	key := l.call("bind", uint64(offset), uint64(length))[0]
	require.Equal(l.t, completion{op: verbs.OpBindMW}, l.wait())
	return remote{l.memory.addr + uint64(offset), verbs.Key(key)}
}

func (l *linuxSide) wait() completion {
	wc := l.call("wait", uint64(longestWait.Seconds()))
	c := completion{id: wc[0], status: verbs.Status(wc[1])}
	if c.status != verbs.StatusSuccess {
		return c
	}
	c.op = wcOpcodes[wc[2]]
	if c.op == verbs.OpRecv || c.op == verbs.OpRecvWriteImm {
		c.byteLen, c.invalidated = uint32(wc[3]), verbs.Key(wc[6])
		if l.setup.datagrams {
			c.from = verbs.QPN(wc[7])
		}
		c.hasImm = wc[4] == 1
		if c.hasImm {
			c.imm = uint32(wc[5])
		}
	}
	return c
}

func (l *linuxSide) idle() bool { return l.call("poll")[0] == 0 }
