package udp

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/stats"
	"github.com/goroce/goroce/transport/wire"
)

// A receiver reads datagrams in batches.
type receiver struct {
	*socket
	dev *device

	headers   []mmsghdr
	envelopes []envelope
	// busy says that the last call found something. Asking for a second
	// datagram that is not there delays the first.
	busy bool
}

func newReceiver(sock *socket, dev *device) *receiver {
	count, size := 16, wire.MaxSize+4 // a longer datagram is cut to a length that no packet has
	if sock.gro {
		count, size = 4, 1<<16
	}
	r := &receiver{socket: sock, dev: dev, headers: make([]mmsghdr, count), envelopes: make([]envelope, count)}
	buf := make([]byte, count*size)
	for i := range count {
		r.envelopes[i].attach(&r.headers[i])
		r.envelopes[i].setData(buf[i*size:][:size])
		r.prepare(i)
	}
	return r
}

// prepare restores the lengths that the kernel overwrites.
func (r *receiver) prepare(i int) {
	r.headers[i].Namelen = unix.SizeofSockaddrInet6
	r.headers[i].SetControllen(unix.CmsgSpace(4))
}

// receive gives the engine one batch, and returns the number of packets in it.
func (r *receiver) receive(now link.Instant) (packets int) {
	headers := r.headers
	if !r.busy {
		headers = headers[:1]
	}
	n, errno := r.mmsg(unix.SYS_RECVMMSG, headers)
	if errno != 0 && errno != unix.EAGAIN {
		r.dev.counters.Inc(stats.ReceiveErrors)
	}
	r.busy = n > 0
	for i := range n {
		m, e := &headers[i], &r.envelopes[i]
		segment := int(m.n)
		if m.Controllen > 0 && e.control.Level == unix.IPPROTO_UDP && e.control.Type == unix.UDP_GRO {
			segment = max(1, int(binary.NativeEndian.Uint32(e.control.data[:])))
		}
		packets += r.dev.deliver(now, e.name.get(), e.data[:m.n], segment)
		r.prepare(i)
	}
	return packets
}
