package shm

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/goroce/goroce/internal/guard"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

// A target is a flow, and for a multicast group the slot of one member.
type target struct {
	flow wire.Flow
	slot int
}

// A sender is the end of a ring that produces.
type sender struct {
	ring
	target
	socket   int
	consumed uint32 // as the receiver last said
	// published is where the receiver must stop, until it is given firstHeader.
	published, firstHeader uint32
}

func (p *port) Send(_ link.Instant, packets []link.Packet, _ bool) (done int, err error) {
	link.RaceRelease(packets)
	for done < len(packets) {
		first, n := &packets[done], 1
		for done+n < len(packets) && packets[done+n].SamePath(first) {
			n++
		}
		run := packets[done:][:n]
		switch flow := &first.Path.Flow; {
		case p.last != nil && p.last.flow == *flow:
		case flow.Dst.Addr().IsMulticast():
			p.multicast(run)
			done += n
			continue
		default:
			p.last, err = p.senderFor(target{flow: *flow})
		}
		switch {
		case errors.Is(err, unix.ECONNREFUSED): // which is as good as ICMP
			last := run[n-1].Packet
			last.Payload = nil
			p.link.Notify(link.Notice{Kind: link.ICMP, Flow: first.Path.Flow, Quote: last.Append(nil), Err: unix.ECONNREFUSED})
		case errors.Is(err, unix.EAGAIN):
			return done, unix.ENOBUFS
		case err != nil:
			p.link.FailSend(run, err)
		default:
			n, err = p.last.send(run)
			if err != nil {
				p.link.FailSend(run[n:n+1], err)
				n++
			} else if n < len(run) {
				return done + n, unix.ENOBUFS // not EAGAIN, since the ring may never drain
			}
		}
		done, err = done+n, nil
	}
	return done, nil
}

// send stops when the ring is full, or at a payload that the program has unmapped.
func (s *sender) send(packets []link.Packet) (n int, err error) {
	const publishEvery = 8 << 10
	err = guard.Do(func() {
		for ; n < len(packets) && s.put(&packets[n]); n++ {
			if s.next-s.published >= publishEvery {
				s.publish()
			}
		}
	})
	s.publish()
	if s.word(sleepingAt).Load() != 0 && s.word(sleepingAt).Swap(0) != 0 {
		_ = unix.Send(s.socket, wakeUp, unix.MSG_NOSIGNAL) // if that fails, it has gone or has others unread
	}
	return n, err
}

func (s *sender) put(p *link.Packet) bool {
	size := uint32(p.Size())
	end := after(s.next, size)
	if end-s.consumed >= lap {
		s.consumed = s.word(consumedAt).Load()
		if end-s.consumed >= lap {
			return false
		}
	}
	b := p.Append(s.packet(s.next, size)[:0])
	s.setMarking(s.next, p.Path.Marking)
	if p.Damage != 0 {
		p.Seal(b, s.flow, 0)
		size |= sealed
	}
	s.setHeader(end, 0)
	if s.next == s.published {
		s.firstHeader = size
	} else {
		s.setHeader(s.next, size)
	}
	s.next = end
	return true
}

// publish shows the receiver the records since the last call. An atomic store waits for all
// before it, so only the first has one.
func (s *sender) publish() {
	if s.published != s.next {
		s.header(s.published).Store(s.firstHeader)
		s.published = s.next
	}
}

func (p *port) senderFor(to target) (*sender, error) {
	if s := p.senders[to]; s != nil {
		return s, nil
	}
	if len(p.senders) == mostPeers {
		return nil, fmt.Errorf("the device sends to %d others already", mostPeers)
	}
	fd, err := newSocket()
	if err != nil {
		return nil, err
	}
	s := &sender{target: to, socket: fd}
	err = s.connect(p.socketName(to.flow.Dst, to.slot))
	if err != nil {
		_ = unix.Close(fd)
	} else {
		err = p.watch(fd, func() { p.dropSender(s) }) // nothing arrives there but the end
	}
	if err != nil {
		s.close()
		return nil, err
	}
	p.senders[to] = s
	return s, nil
}

// connect passes the receiver a new ring, with the sender's address.
func (s *sender) connect(to *unix.SockaddrUnix) (err error) {
	if err := unix.Connect(s.socket, to); err != nil {
		return err
	}
	if !sameUser(s.socket) {
		return fmt.Errorf("another user has that address: %w", unix.EACCES)
	}
	var fd int
	s.ring, fd, err = newRing()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendmsg(s.socket, []byte(s.flow.Src.String()), unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL)
}

func (p *port) dropSender(s *sender) {
	p.forget(s.socket)
	s.close()
	delete(p.senders, s.target)
	p.last = nil
}
