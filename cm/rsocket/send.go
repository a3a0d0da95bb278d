package rsocket

import (
	"net"
	"os"

	"github.com/goroce/goroce/verbs"
)

// A sender is the state of the stream to the peer, and of the send queue.
type sender struct {
	writing bool   // a Write is under way, and others wait for it
	longest uint32 // message: longestMessage, or the device's limit

	count, limit uint16 // data messages that have been posted, and that may be
	// targets is what is left of the peer's offers, by their place in the table.
	targets       [tableSize]span
	current, last int // the one being filled, and the one offered last

	head, held int  // the send buffer is a ring, with held bytes in use before head
	mayGrow    bool // the ring, for a message that it is too short for
	lent       bool // a request may point into the argument of the Write under way, and not at its place in the ring

	slots      int // in use in the send queue
	owed       int // of those, up to the last that is not an update
	unsignaled int // requests since the last that asked for a completion
}

const (
	// longestMessage lets the peer start reading while the rest is sent. Each
	// message cuts a segmented send short twice: over loopback UDP, those of
	// 60 KiB carry a quarter less than those of 128 KiB.
	longestMessage = 1 << 20
	// A message of at least shortestLent is sent from the caller's memory. Only what is
	// unacknowledged when Write returns is copied.
	shortestLent = 64 << 10
	// signalEvery spares most small messages their ACK and their completion.
	signalEvery = sendSlots / 2
)

// Write implements net.Conn. It returns once the peer has room for all of b and the
// bytes have left the process, so on a path without loss they arrive even if the
// program exits at once. The bytes of concurrent calls are not mixed. Write may send
// straight from b, but neither changes it nor keeps it.
//
// After a deadline or Close, the count is of the bytes that are in the stream, and
// may be len(b). Some of them have then yet to leave.
func (c *Conn) Write(b []byte) (int, error) {
	if !c.made() {
		return 0, unmade("write", notDialed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.tx.writing { // whatever would fail this call ends that one
		c.changed.Wait()
	}
	c.tx.writing = true
	n, err := c.write(b)
	if c.tx.lent && c.err == nil {
		c.ep.qp.Protocol().MoveData(func(id uint64) []byte { return requestID(id).place(c.ep.out) })
	}
	c.tx.lent = false
	c.tx.writing = false
	c.changed.Broadcast()
	return n, c.opError("write", err)
}

func (c *Conn) write(b []byte) (n int, err error) {
	for {
		if err := c.checkWritable(); err != nil {
			return n, err
		}
		sent := c.send(b[n:])
		n += sent
		if n == len(b) {
			return n, c.awaitSent()
		}
		if sent == 0 && c.err == nil {
			c.await()
		}
	}
}

// awaitSent lets go of the lock until all that is posted has left the process.
func (c *Conn) awaitSent() error {
	for c.err == nil {
		ctx, qp := c.interruptible(), c.ep.qp.Protocol()
		c.mu.Unlock()
		err := qp.AwaitSent(ctx)
		c.mu.Lock()
		switch {
		case err == nil:
			return nil
		case c.err != nil:
		case c.checkInterrupted() != nil:
			return c.checkInterrupted()
		case ctx.Err() == nil: // the QP has failed, and its completions say why
			c.await()
		}
	}
	if c.peerClosed || c.tx.owed == 0 { // the peer has all that it will read
		return nil
	}
	return c.err
}

// checkInterrupted returns why a Write may wait no longer.
func (c *Conn) checkInterrupted() error {
	switch {
	case c.closed:
		return net.ErrClosed
	case c.deviceClosing:
		return errDeviceClosed
	case c.writeDeadline.passed:
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *Conn) checkWritable() error {
	switch err := c.checkInterrupted(); {
	case err != nil:
		return err
	case c.writeClosed:
		return errWriteClosed
	case c.peerClosed:
		return errPeerClosed
	}
	return c.err
}

// send posts as much of b as one message can take now, and returns how much that is.
func (c *Conn) send(b []byte) int {
	s := &c.tx
	target := &s.targets[s.current]
	n := min(len(b), int(min(target.length, s.longest)))
	if s.mayGrow && n > len(c.ep.out) && s.held <= s.head { // what is held does not wrap, and so keeps its place
		c.ep.out, s.mayGrow = make([]byte, grownBuffer), false
	}
	ring := c.ep.out
	inline := n <= maxInline // what the ring cuts short must use it, or head would stay put
	if !inline {
		if s.held == 0 {
			s.head = 0
		}
		n = min(n, len(ring)-s.held, len(ring)-s.head)
	}
	if n == 0 || s.limit-s.count <= c.peer.reserve() || s.slots == sendSlots {
		return 0
	}

	if inline {
		c.post(msgData|message(n), b[:n], *target, verbs.SendInline)
	} else {
		data := ring[s.head:][:n]
		if n >= shortestLent {
			data, s.lent = b[:n], true
		} else {
			copy(data, b)
		}
		c.post(msgData|message(n), data, *target, verbs.SendSignaled)
		s.head, s.held = (s.head+n)%len(ring), s.held+n
	}
	if c.err != nil {
		return 0
	}
	s.count++
	target.addr += uint64(n)
	target.length -= uint32(n)
	if target.length == 0 {
		s.current = (s.current + 1) % tableSize
	}
	return n
}

// A requestID says what a request's completion frees: slots in its top 8 bits, then the start of its
// place in the send buffer in 32, and the length of that in 24.
type requestID uint64

func newRequestID(slots, start, length int) requestID {
	return requestID(slots)<<56 | requestID(start)<<24 | requestID(length)
}

func (id requestID) slots() int  { return int(id >> 56) }
func (id requestID) length() int { return int(id & (1<<24 - 1)) }

func (id requestID) place(ring []byte) []byte { return ring[uint32(id>>24):][:id.length()] }

// post takes a slot that the caller has found free. A request that is not inline has its place at the
// head of the send buffer, and must be signaled unless it is empty.
func (c *Conn) post(m message, data []byte, to span, flags verbs.SendFlags) {
	s := &c.tx
	s.slots++
	s.unsignaled++
	if m.kind() != msgUpdate {
		s.owed = s.slots
	}
	id := newRequestID(s.unsignaled, 0, 0)
	if flags&verbs.SendInline == 0 {
		id = newRequestID(s.unsignaled, s.head, len(data))
	}
	if flags&verbs.SendSignaled != 0 || s.unsignaled == signalEvery {
		flags, s.unsignaled = flags|verbs.SendSignaled, 0
	}
	err := c.ep.qp.PostSend(verbs.SendWR{
		ID: uint64(id), Op: verbs.OpWriteImm, Flags: flags, Imm: uint32(m), SGL: []verbs.SGE{{Data: data}}, RemoteAddr: to.addr, RKey: to.key,
	})
	if err != nil {
		c.end(translate(err))
	}
}

func (c *Conn) postEmpty(m message, flags verbs.SendFlags) {
	c.post(m, nil, c.peer.table, flags)
}

func (s *sender) onSent(id requestID) {
	s.slots -= id.slots()
	s.owed = max(0, s.owed-id.slots())
	s.held -= id.length()
}

// onUpdate takes the peer's new limit, and the buffer that it may have offered.
func (c *Conn) onUpdate(limit uint16, written uint32) error {
	s := &c.tx
	if had, has := s.limit-s.count, limit-s.count; has < had || has > c.peer.credits {
		return violation("it changed %d credits of %d to %d", had, c.peer.credits, has)
	}
	s.limit = limit
	if written == 0 {
		return nil
	}
	s.last = (s.last + 1) % tableSize
	switch {
	case written != spanSize:
		return violation("it wrote a table entry of %d bytes", written)
	case s.targets[s.last].length != 0:
		return violation("it replaced a buffer that was not full")
	}
	s.targets[s.last] = c.ep.takeOffer(s.last)
	return s.targets[s.last].checkBuffer()
}
