package udp

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

const (
	maxDatagram = 65507
	maxSegments = 64 // of one send, on the oldest kernels that segment
	maxMessages = 32 // of one system call
	// flushAt sends what is staged while it is still in the cache, and lets
	// the peer start on it.
	flushAt = 32 << 10
)

// A sendBatch is the packets that are staged for one system call, a run to a message.
//
// Payloads are copied, not gathered by the kernel: the ICRC then covers what is
// really sent, even if the program stores to memory that is being sent or read.
type sendBatch struct {
	staged   []byte
	count    int
	headers  [maxMessages]mmsghdr
	messages [maxMessages]message

	// segment is the size at which the socket cuts a send that names none.
	segment, lastSegment, repeats int

	// sendmmsg, if a test has set it, takes the place of the kernel.
	sendmmsg func([]mmsghdr) (int, unix.Errno)
}

func (t *sendBatch) init() {
	t.staged = make([]byte, 0, flushAt+maxDatagram)
	for i := range t.messages {
		m := &t.messages[i]
		m.attach(&t.headers[i])
		m.control.Level, m.control.Type = unix.IPPROTO_UDP, unix.UDP_SEGMENT
		m.control.SetLen(unix.CmsgLen(2))
	}
}

func (n *native) Send(_ link.Instant, packets []link.Packet, again bool) (int, error) {
	link.RaceRelease(packets)
	fd, t := n.fd, &n.tx
	if again && t.sendmmsg == nil {
		fd = n.spareFor(packets[0].Path.Dst)
	}
	for next := 0; next < len(packets); {
		marking := packets[next].Path.Marking
		if t.count == 0 {
			n.mark(fd, packets[next].Path)
		}
		next = n.stage(packets, next, again)
		if next == len(packets) || packets[next].Path.Marking != marking || t.count == maxMessages || len(t.staged) >= flushAt {
			done, errno := n.flush(fd, packets)
			t.count, t.staged = 0, t.staged[:0]
			if errno != 0 {
				return done, errno
			}
		}
	}
	return len(packets), nil
}

// mark readies the device's own socket, or a spare, for packets on that path.
func (n *native) mark(fd int, path *link.Path) {
	old := &n.marking
	if fd != n.fd {
		old = &n.spares[path.Dst].marking
	}
	if path.Marking != *old {
		setMarking(fd, n.info.Addr.Addr(), old, path.Marking)
	}
}

// runLength returns how many packets one segmented send can take: they have one
// path and one size, but for a shorter last one.
func (n *native) runLength(packets []link.Packet, again bool) int {
	if !n.gso || len(packets) == 1 {
		return 1
	}
	size, most := packets[0].Size(), maxDatagram
	if packets[0].Op.Service() != wire.RC {
		// A queueing discipline that cuts a send up may drop part of it, and report success.
		// Nothing would resend these, so they go whole only if they are sure to fit.
		most = flushAt
		if queued, _ := unix.IoctlGetInt(n.fd, unix.SIOCOUTQ); again || queued > 0 { // zero if a sandbox refuses
			return 1
		}
	}
	count, total := 1, size
	for count < min(len(packets), maxSegments) && packets[count].SamePath(&packets[0]) {
		next := packets[count].Size()
		total += next
		if next > size || total > most {
			break
		}
		count++
		if next < size {
			break
		}
	}
	return count
}

// stage makes a message of the run that begins at first, and returns the run's end.
func (n *native) stage(packets []link.Packet, first int, again bool) (end int) {
	t, run := &n.tx, packets[first:][:n.runLength(packets[first:], again)]
	h, m, start := &t.headers[t.count], &t.messages[t.count], len(t.staged)
	m.first, m.end, m.segment = first, first+len(run), 0
	err := guard.Do(func() {
		for i := range run {
			at := len(t.staged)
			t.staged = run[i].Append(t.staged)
			run[i].Seal(t.staged[at:], run[0].Path.Flow, uint16(i)) // segment i leaves with identification i
		}
	})
	if err != nil {
		t.staged = t.staged[:start]
		n.link.FailSend(run, err)
		return m.end
	}
	t.count++
	if len(run) > 1 {
		m.segment = run[0].Size()
	}
	m.setData(t.staged[start:])
	h.Namelen = m.name.set(run[0].Path.Dst, uint32(n.iface.scope))
	t.nameSegment(h, m)
	return m.end
}

// nameSegment gives h a control message with m's segment size, if the socket's own
// is another.
func (t *sendBatch) nameSegment(h *mmsghdr, m *message) {
	h.SetControllen(0)
	if m.segment != t.segment {
		binary.NativeEndian.PutUint16(m.control.data[:], uint16(m.segment))
		h.SetControllen(unix.CmsgSpace(2))
	}
}

// flush sends what is staged, in one call if all goes well. If it finds no room, it
// returns the first of the packets that has not left, and the errno.
func (n *native) flush(fd int, packets []link.Packet) (int, unix.Errno) {
	t, sent := &n.tx, 0
	if fd == n.fd && t.count > 0 {
		if t.count == 1 && t.sendmmsg == nil && n.adoptSegment(&t.messages[0]) {
			sent, _ = sendto(fd, &t.headers[0])
		} else {
			sent, _ = n.sendmmsg(t.headers[:t.count])
		}
		if sent < t.count {
			n.readErrors() // sendmmsg does not report one that has cut it short
		}
	}
	for i := sent; i < t.count; i++ {
		m := &t.messages[i]
		if done, errno := n.sendRun(fd, i, packets[m.first:m.end]); errno != 0 {
			return m.first + done, errno
		}
	}
	return 0, 0
}

func (n *native) sendmmsg(headers []mmsghdr) (int, unix.Errno) {
	if n.tx.sendmmsg != nil {
		return n.tx.sendmmsg(headers)
	}
	return mmsg(n.fd, unix.SYS_SENDMMSG, headers)
}

// adoptSegment reports whether the socket's own segment size is m's. A size that
// keeps coming, as in a ping-pong, becomes the socket's.
func (n *native) adoptSegment(m *message) bool {
	const often = 8
	t := &n.tx
	if m.segment != t.lastSegment {
		t.lastSegment, t.repeats = m.segment, 0
	}
	if m.segment != t.segment {
		t.repeats++
		if t.repeats == often && setOption(n.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, m.segment) {
			t.segment = m.segment
		}
	}
	return m.segment == t.segment
}

// sendOne sends message i.
func (n *native) sendOne(fd, i int) unix.Errno {
	if fd != n.fd {
		return n.sendOnSpare(fd, &n.tx.messages[i])
	}
	for tries := 0; ; tries++ {
		if _, errno := n.sendmmsg(n.tx.headers[i : i+1]); errno == 0 || link.NoRoom(errno) || !n.wasICMP(tries) {
			return errno
		}
	}
}

// sendRun sends message i, which holds run. It returns the number of packets that have
// left or failed for good and, if the rest found no room, the errno of that.
//
// Kernels and drivers refuse segmentation with several errnos that have other meanings
// too, so the test is whether the same packets go through one by one. A missing route is
// not put to that test: if it came back just then, segmentation would take the blame.
func (n *native) sendRun(fd, i int, run []link.Packet) (int, unix.Errno) {
	errno := n.sendOne(fd, i)
	switch {
	case errno == 0:
		return len(run), 0
	case errno == unix.ENOBUFS && len(run) > 1: // a queue may take them singly
	case link.NoRoom(errno):
		return 0, errno
	case len(run) == 1, link.NoRoute(errno):
		n.link.FailSend(run, errno)
		return len(run), 0
	}
	m := &n.tx.messages[i]
	m.segment = 0
	n.tx.nameSegment(&n.tx.headers[i], m)
	rest, unsegmentable := m.data, errno != unix.ENOBUFS
	for j := range run {
		m.setData(rest[:run[j].Size()])
		rest = rest[len(m.data):]
		run[j].Reseal(m.data)
		if errno := n.sendOne(fd, i); link.NoRoom(errno) {
			return j, errno
		} else if errno != 0 {
			n.link.FailSend(run[j:j+1], errno)
			unsegmentable = false
		}
	}
	if unsegmentable && n.gso {
		n.gso = false
		n.link.Counters.Inc(stats.OffloadFallbacks)
	}
	return len(run), 0
}
