//go:build linux

package nldev

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const firstQPN = 17

// machineWith has one device, with that many QPs and one of each other kind.
func machineWith(qps int) *Machine {
	resources := func(kind Kind) (all []Resource) {
		if kind != QPs {
			details := [Kinds]Details{PDs: PD(0, 0), CQs: CQ(0, 0, 0), IDs: ID{Source: []byte{2, 0}}, MRs: MR(0, 0), SRQs: SRQ(0, []uint32{9, 5, 4, 6})}
			return []Resource{{PID: 1, Details: details[kind]}}
		}
		for i := range qps {
			all = append(all, Resource{Number: uint32(firstQPN + qps - 1 - i), PID: 1, Details: QP{HasPort: true, Connected: true}})
		}
		return all
	}
	return &Machine{CM: File{Name: "rdma_cm"}, Devices: []Device{{
		Name: "rxe0", Verbs: File{Name: "uverbs0"}, Resources: resources,
		Interface: func() (int, string) { return 1, "lo" },
		Counters:  func() []Counter { return []Counter{{"sent_pkts", 7}} },
	}}}
}

// A client is a program's socket, with the least room that Linux allows.
type client struct {
	t       *testing.T
	server  *Server
	machine *Machine
	fd      int
}

func newClient(t *testing.T, server *Server, m *Machine, port uint32) *client {
	fd, err := Open(unix.SOCK_RAW)
	require.NoError(t, err)
	c := &client{t, server, m, fd}
	t.Cleanup(server.Close)
	t.Cleanup(c.close)
	require.NoError(t, unix.Bind(fd, &unix.SockaddrNetlink{Pid: port}))
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0))
	return c
}

func (c *client) close() {
	_ = unix.Close(c.fd)
	c.fd = -1
}

func (c *client) send(sent []byte) {
	var stat unix.Stat_t
	require.NoError(c.t, unix.Fstat(c.fd, &stat))
	found, err := c.server.Send(c.machine, stat.Ino, sent)
	require.NoError(c.t, err)
	require.True(c.t, found)
}

// receive returns the first message of a datagram, which must fit a page.
func (c *client) receive(flags int) syscall.NetlinkMessage {
	b := make([]byte, page)
	n, _, err := unix.Recvfrom(c.fd, b, flags|unix.MSG_TRUNC)
	require.NoError(c.t, err)
	require.LessOrEqual(c.t, n, page)
	messages, err := syscall.ParseNetlinkMessage(b[:n])
	require.NoError(c.t, err)
	return messages[0]
}

func (v *Server) sockets() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.waiting)
}

func message(kind, flags uint16, b body) []byte {
	return new(request).reply(kind, unix.NLM_F_REQUEST|flags, b)
}

func errnoOf(m syscall.NetlinkMessage) unix.Errno { return unix.Errno(-order.Uint32(m.Data)) }

// split returns the value of each attribute.
func split(b []byte) (values [][]byte) {
	for len(b) > 0 {
		length := int(order.Uint16(b))
		values, b = append(values, b[unix.SizeofNlAttr:length]), b[aligned(length):]
	}
	return values
}

func parsed(t *testing.T, b []byte) arguments {
	args, err := parse(b)
	require.NoError(t, err)
	return args
}

var (
	ofDevice = slices.Clip(body{}.uint32(deviceIndex, 0))
	ofPort   = slices.Clip(ofDevice.uint32(portIndex, 1))
	dumpQPs  = message(getQP, unix.NLM_F_DUMP, ofDevice)
)

func TestLongDumpArrivesWholeAndInOrder(t *testing.T) {
	const qps = 20000
	c := newClient(t, &Server{}, machineWith(qps), 0)
	c.send(dumpQPs)
	c.send(dumpQPs)
	c.send(message(getSystem, 0, nil))
	next := uint32(firstQPN)
	for m := c.receive(unix.MSG_DONTWAIT); m.Header.Type != unix.NLMSG_DONE; m = c.receive(0) {
		for _, entry := range split(parsed(t, m.Data)[qpTable]) {
			require.True(t, parsed(t, entry).is(localQPN, next), "QP %d is out of place", next)
			next++
		}
	}
	assert.EqualValues(t, firstQPN+qps, next)
	assert.Equal(t, unix.EBUSY, errnoOf(c.receive(0)), "a socket has one dump at a time")
	assert.Equal(t, []byte{1}, parsed(t, c.receive(0).Data)[copyOnFork])
	assert.Zero(t, c.server.sockets())
}

func TestClosedSocketLeavesNothing(t *testing.T) {
	first := newClient(t, &Server{}, machineWith(1000), 0)
	name, err := unix.Getsockname(first.fd)
	require.NoError(t, err)
	first.send(dumpQPs)
	require.Equal(t, 1, first.server.sockets())

	first.server.mu.Lock()
	first.close()
	heir := newClient(t, first.server, first.machine, name.(*unix.SockaddrNetlink).Pid)
	first.server.mu.Unlock()
	for heir.server.sockets() > 0 {
		time.Sleep(time.Millisecond)
	}
	_, _, err = unix.Recvfrom(heir.fd, make([]byte, page), unix.MSG_DONTWAIT)
	assert.ErrorIs(t, err, unix.EAGAIN, "the next socket at that port has got some of the dump")
}

func TestUnreadRepliesAreBounded(t *testing.T) {
	c := newClient(t, &Server{}, machineWith(0), 0)
	c.send(slices.Repeat(message(getSystem, unix.NLM_F_ACK, nil), 10*mostWaiting))
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	require.Len(t, c.server.waiting, 1)
	for _, s := range c.server.waiting {
		assert.Len(t, s.replies, mostWaiting)
	}
}

func TestOtherSocketsAreNotOurs(t *testing.T) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
	require.NoError(t, err)
	defer unix.Close(fd)
	require.NoError(t, unix.Bind(fd, &unix.SockaddrNetlink{}))
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(fd, &stat))
	found, err := new(Server).Send(machineWith(0), stat.Ino, dumpQPs)
	require.NoError(t, err)
	assert.False(t, found)
}

func TestConnectedSocketFailsAtOnce(t *testing.T) {
	c := newClient(t, &Server{}, machineWith(1), 0)
	require.NoError(t, unix.Connect(c.fd, &unix.SockaddrNetlink{}))
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(c.fd, &stat))
	_, err := c.server.Send(c.machine, stat.Ino, dumpQPs)
	assert.ErrorIs(t, err, unix.ECONNREFUSED)
	assert.Zero(t, c.server.sockets())
}

func TestBadRequests(t *testing.T) {
	for name, c := range map[string]struct {
		sent []byte
		want unix.Errno
	}{
		"unknown command":     {message(nldev+8, 0, nil), unix.EINVAL},
		"change":              {message(nldev+4, 0, ofDevice), unix.EPERM},
		"absent device":       {message(getDevice, 0, body{}.uint32(deviceIndex, 1)), unix.EINVAL},
		"short index":         {message(getDevice, 0, body{}.uint8(deviceIndex, 0)), unix.EINVAL},
		"short unused index":  {message(getSystem, 0, body{}.uint8(deviceIndex, 0)), unix.ERANGE},
		"unterminated string": {message(getFile, 0, body{}.bytes(fileType, []byte("rdma_cm"))), unix.EINVAL},
		"unknown file":        {message(getFile, 0, ofDevice.string(fileType, "other")), unix.EOPNOTSUPP},
		"absent QP":           {message(getQP, 0, ofPort.uint32(localQPN, 99)), unix.ENOENT},
		"dump without device": {message(getQP, unix.NLM_F_DUMP, nil), unix.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t, &Server{}, machineWith(1), 0)
			client.send(c.sent)
			assert.Equal(t, c.want, errnoOf(client.receive(unix.MSG_DONTWAIT)))
		})
	}
}

func TestSRQListsRunsOfQPs(t *testing.T) {
	runs := split(parsed(t, SRQ(0, []uint32{9, 5, 4, 6}).describe(nil))[qpTable])
	assert.Equal(t, [][]byte{body{}.uint32(rangeStart, 4).uint32(rangeEnd, 6), body{}.uint32(localQPN, 9)}, runs)
}

// FuzzSend requires that any bytes get well-formed replies, and leave the socket working.
func FuzzSend(f *testing.F) {
	for kind := range commands {
		f.Add(slices.Concat(message(kind, unix.NLM_F_ACK, ofPort.uint32(localQPN, firstQPN)), message(kind, unix.NLM_F_DUMP, ofDevice)))
	}
	f.Add(message(getFile, 0, ofDevice.string(fileType, "uverbs")))
	f.Add(message(getStatistics, 0, ofDevice.uint32(countedResource, uint32(mrTable)).uint32(mrNumber, 0)))
	f.Fuzz(func(t *testing.T, sent []byte) {
		const lastSequence = 0x5eed5eed
		sent = sent[:min(len(sent), mostWaiting/4*unix.SizeofNlMsghdr)] // more could ask for more replies than are kept
		c := newClient(t, &Server{}, machineWith(3), 0)
		c.send(sent)
		last := request{NlMsghdr: unix.NlMsghdr{Seq: lastSequence}}
		c.send(last.reply(getSystem, unix.NLM_F_REQUEST, nil))
		for m := c.receive(unix.MSG_DONTWAIT); m.Header.Seq != lastSequence; m = c.receive(0) {
			if m.Header.Type >= unix.NLMSG_MIN_TYPE {
				assert.NotEmpty(t, split(m.Data))
			}
		}
	})
}
