//go:build linux && (amd64 || arm64)

package uverbs

import (
	"container/list"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/uverbs/internal/process"
)

// librdmacm opens /dev/infiniband/rdma_cm for each event channel, and writes its commands to
// that. It is given a pipe, which is readable while there are events, and whose
// writes the stub asks about.

// These are for a host.
const mostCMChannels, mostCMIDs, mostMemberships = 1 << 16, 1 << 17, 1 << 17

// A connectionManager is a host's rdma_cm. The host's lock guards it.
type connectionManager struct {
	host        *Host
	channels    map[uint64]*cmChannel // by inode
	last        handle
	ids         map[handle]*cmID
	memberships map[handle]*membership
	ports
	held []*cmID // the requests of the last holdTime that found no listener, oldest first
	// machineAddrs returns those of the machine's interfaces.
	machineAddrs func() []netip.Addr
	// peers has the device of each connection's remote QP, whose GID leaves out the UDP port.
	peers map[remoteQP]netip.AddrPort
	waits waits
}

func (m *connectionManager) init(h *Host) {
	m.host, m.channels, m.peers = h, map[uint64]*cmChannel{}, map[remoteQP]netip.AddrPort{}
	m.ids, m.memberships, m.machineAddrs = map[handle]*cmID{}, map[handle]*membership{}, sync.OnceValue(interfaceAddrs)
	m.ports = ports{bound: map[binding]map[*cmID]bool{}, connections: map[portKey]int{}, listeners: map[uint16]int{}, listened: make(chan struct{})}
}

// A cmOwner is the process that has opened a channel, and so has all of its IDs.
type cmOwner struct {
	pid         int
	name        string
	credentials process.Credentials
}

func (o cmOwner) String() string { return fmt.Sprintf("%s[%d]", o.name, o.pid) }

// A cmChannel ends when every process that had it has closed it, and no thread waits in it.
type cmChannel struct {
	*pipe
	manager *connectionManager
	owner   cmOwner

	unreachable, closed bool

	ids      map[handle]*cmID
	events   list.List // of *cmEvent
	readable bool
	waiting  []*wait
}

func (ch *cmChannel) report(format string, args ...any) {
	ch.manager.host.report(ch.owner.String() + ": " + fmt.Sprintf(format, args...))
}

func (m *connectionManager) onOpen(from trapped) {
	var fd int
	_, err := m.newChannel(from, func(end int) (err error) {
		fd, err = from.give(end, from.Args[1])
		return err
	})
	if errors.Is(err, unix.EMFILE) {
		err = fmt.Errorf("%w: raise ulimit -n, outside the run", err)
	}
	if err != nil && from.Waiting() {
		m.host.report(fmt.Sprintf("%s: rdma_create_event_channel failed: %v", from.name(), err))
	}
	from.Return(fd, errnoOf(err))
}

func (m *connectionManager) newChannel(from caller, give func(end int) error) (*cmChannel, error) {
	if len(m.channels) == mostCMChannels {
		return nil, failure(unix.ENOMEM, "this run has %d event channels already", mostCMChannels)
	}
	pid, name, err := from.Process()
	if err != nil {
		return nil, err
	}
	credentials, err := from.Credentials()
	if err != nil {
		return nil, err
	}
	p, err := newPipe(give)
	if err != nil {
		return nil, err
	}
	ch := &cmChannel{pipe: p, manager: m, owner: cmOwner{pid, name, credentials}, ids: map[handle]*cmID{}}
	m.channels[p.inode] = ch
	m.host.whenAbandoned(p, ch.close)
	return ch, nil
}

// channelAt returns nil for any other file.
func (m *connectionManager) channelAt(stat *unix.Stat_t) *cmChannel {
	if ch := m.channels[stat.Ino]; ch != nil && ch.device == stat.Dev {
		return ch
	}
	return nil
}

func (ch *cmChannel) onWrite(from trapped) {
	if from.FromStub() && from.Canceled() {
		from.ContinueInLibrary()
		return
	}
	size := int(uint32(from.Args[2]))
	w, errno := ch.write(from, from.Args[1], size)
	switch {
	case w == nil, !from.Blocking(from.FD()):
		from.Return(size, errno)
	case from.FromStub():
		from.ContinueInLibrary()
	default:
		w.call, w.size = from, size
		ch.manager.waits.add(w)
	}
}

func (ch *cmChannel) close() {
	ch.unreachable = true
	if ch.closed || slices.ContainsFunc(ch.waiting, func(w *wait) bool { return w.call.Waiting() }) {
		return
	}
	ch.closed = true
	for _, w := range ch.waiting {
		w.end(unix.EINTR) // its thread has been killed
	}
	ch.waiting = nil
	for _, id := range ch.ids {
		id.destroy()
	}
	delete(ch.manager.channels, ch.inode)
	ch.pipe.close()
}

func (m *connectionManager) close() {
	for _, ch := range m.channels {
		ch.close()
	}
}
