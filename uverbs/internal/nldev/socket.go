//go:build linux

package nldev

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Open returns a socket that stands for one of NETLINK_RDMA. socketType is as for socket(2), but
// the descriptor is always closed on exec. Any process may send to a NETLINK_USERSOCK socket.
func Open(socketType int) (fd int, err error) {
	return unix.Socket(unix.AF_NETLINK, socketType|unix.SOCK_CLOEXEC, unix.NETLINK_USERSOCK)
}

// A Server answers the requests of sockets from [Open]. It keeps nothing for a socket that has
// taken all its replies. The zero value is ready, and is safe for concurrent use.
type Server struct {
	mu      sync.Mutex
	waiting map[uint64]*socket // by inode
}

// A socket is a program's, with the replies that it has had no room for yet.
type socket struct {
	inode     uint64
	port      uint32
	replies   []datagram
	dumpParts int  // how many of the replies it takes to end the last dump
	refused   bool // it has been closed, or connected
	retry     *time.Timer
	delay     time.Duration
}

// Nothing tells a sender when a netlink socket has room again, so it tries at growing intervals.
const leastDelay, mostDelay = 50 * time.Microsecond, 250 * time.Millisecond

// mostWaiting bounds the replies that wait behind a dump, or without one. Linux too drops those of
// a program that asks and does not read.
const mostWaiting = 64

func (s *socket) add(reply datagram) {
	if len(s.replies)-s.dumpParts < mostWaiting {
		s.replies = append(s.replies, reply)
	}
	s.flush()
}

// flush sends as many replies as there is room for. After any failure but that of a socket that has
// gone, the rest are kept.
func (s *socket) flush() {
	fd, err := Open(unix.SOCK_RAW | unix.SOCK_NONBLOCK)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	for len(s.replies) > 0 {
		err := unix.Sendto(fd, s.replies[0], 0, &unix.SockaddrNetlink{Pid: s.port})
		if errors.Is(err, unix.ECONNREFUSED) {
			s.refused = true
		} else if err != nil {
			return
		}
		s.replies[0] = nil
		s.replies, s.dumpParts, s.delay = s.replies[1:], max(s.dumpParts-1, 0), 0
	}
}

// Send answers the bytes of one send on the bound socket with that inode, and never blocks.
// It reports false if there is no such socket.
func (v *Server) Send(m *Machine, inode uint64, sent []byte) (found bool, err error) {
	port, found, err := portOf(inode)
	if !found {
		return false, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.waiting[inode]
	if s == nil {
		s = &socket{inode: inode, port: port}
	}
	s.answer(m, sent)
	v.schedule(s)
	if s.refused {
		return true, fmt.Errorf("%w: a netlink socket that has been connected takes replies only from Linux: leave out connect", unix.ECONNREFUSED)
	}
	return true, nil
}

func (v *Server) schedule(s *socket) {
	if s.retry != nil {
		s.retry.Stop()
	}
	if len(s.replies) == 0 {
		delete(v.waiting, s.inode)
		return
	}
	if v.waiting == nil {
		v.waiting = map[uint64]*socket{}
	}
	v.waiting[s.inode] = s
	s.delay = min(max(2*s.delay, leastDelay), mostDelay)
	s.retry = time.AfterFunc(s.delay, func() { v.resume(s) })
}

func (v *Server) resume(s *socket) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.waiting[s.inode] != s {
		return
	}
	if _, found, err := portOf(s.inode); found {
		s.flush()
	} else if err == nil { // it has been closed, and its port may be another's by now
		s.replies = nil
	}
	v.schedule(s)
}

// Close drops the replies that wait.
func (v *Server) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, s := range v.waiting {
		s.retry.Stop()
	}
	v.waiting = nil
}

// portOf looks for a bound NETLINK_USERSOCK socket. Linux can skip a line of its table when another
// socket closes, so a socket is absent only if several readings lack it.
func portOf(inode uint64) (port uint32, found bool, err error) {
	const (
		readings                                = 4
		protocolColumn, portColumn, inodeColumn = 1, 2, 9
	)
	for range readings {
		table, err := os.ReadFile("/proc/self/net/netlink")
		if err != nil {
			return 0, false, fmt.Errorf("finding the port of a netlink socket: %w", err)
		}
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); len(f) > inodeColumn && f[protocolColumn] == strconv.Itoa(unix.NETLINK_USERSOCK) && f[inodeColumn] == strconv.FormatUint(inode, 10) {
				port, err := strconv.ParseUint(f[portColumn], 10, 32)
				return uint32(port), err == nil, err
			}
		}
	}
	return 0, false, nil
}
