package rsocket

import (
	"io"
	"net"
	"os"

	"github.com/goroce/goroce/verbs"
)

// A receiver is the state of the stream from the peer. Each half of its buffer is offered
// again once it has been read.
type receiver struct {
	halves                   [tableSize]half // the i-th to be offered is at i%tableSize
	offered, filled, drained uint64          // halves, since the start
	eof                      bool            // no more bytes will arrive

	mayGrow bool
	bulk    int // bytes that have come in long messages, while it may

	count, limit uint16 // data messages that have arrived, and that may
	spent        int    // receives to post again

	entry [spanSize]byte // scratch for an offer, which on the stack would escape
}

// A half is a buffer that has been offered.
type half struct {
	buf           []byte
	read, arrived int
}

// A receive buffer grows after growAfter bytes in messages of at least bulkMessage. At its first
// size, a bulk sender has filled both halves before the first is offered again.
const growAfter, bulkMessage = 4 << 20, 32 << 10

// offer makes the next half that of in, and returns its name for the peer.
func (r *receiver) offer(in *region) span {
	buf, s := in.half(r.offered)
	r.halves[r.offered%tableSize] = half{buf: buf}
	r.offered++
	return s
}

// unread returns the oldest bytes that have arrived and have not been read, to the end of their half.
func (r *receiver) unread() []byte {
	h := &r.halves[r.drained%tableSize]
	return h.buf[h.read:h.arrived]
}

// dropBuffer forgets the buffer and what it holds.
func (r *receiver) dropBuffer() { r.halves = [tableSize]half{} }

func (r *receiver) discard() {
	r.dropBuffer()
	r.eof = false
}

// Read implements net.Conn: it waits for at least one byte, the end of the stream, a
// failure or the deadline. Bytes that arrived before a connection failed are
// returned before the error, unless the peer has broken the protocol or this
// side's device has closed.
func (c *Conn) Read(b []byte) (int, error) {
	if !c.made() {
		return 0, unmade("read", notDialed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case len(b) == 0:
			return 0, nil
		case c.readDeadline.passed:
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case len(c.rx.unread()) > 0:
			return c.consume(b), nil
		case c.rx.eof:
			return 0, io.EOF
		case c.err != nil:
			return 0, c.opError("read", c.err)
		}
		c.await()
	}
}

// consume does not shut the device out while it copies: a peer that writes where
// it has no offer garbles only its own stream.
func (c *Conn) consume(b []byte) (n int) {
	for r := &c.rx; n < len(b) && len(r.unread()) > 0; {
		h, copied := &r.halves[r.drained%tableSize], copy(b[n:], r.unread())
		h.read, n = h.read+copied, n+copied
		if h.read == len(h.buf) {
			r.drained++
		}
		c.replenish()
	}
	return n
}

// onMessage takes a receive's completion, and returns the rule that it breaks.
func (c *Conn) onMessage(wc *verbs.WC) error {
	c.rx.spent++
	switch m := message(wc.Imm); {
	case wc.Op != verbs.OpRecvWriteImm:
		return violation("it used a SEND")
	case m.kind() == msgData:
		return c.onData(m.value(), wc.ByteLen)
	case m.kind() == msgUpdate:
		return c.onUpdate(uint16(m), wc.ByteLen)
	case m != msgDisconnect && m != msgShutdown && m != msgKeepAlive:
		return violation("message %#08x is unknown", wc.Imm)
	case wc.ByteLen != 0:
		return violation("control message %d came with %d bytes", m.value(), wc.ByteLen)
	case m == msgDisconnect:
		c.rx.eof, c.peerClosed = true, true
	case m == msgShutdown:
		c.rx.eof = true
	}
	return nil
}

func (c *Conn) onData(announced, written uint32) error {
	r := &c.rx
	h := &r.halves[r.filled%tableSize] // which is full, if none is on offer
	room := len(h.buf) - h.arrived
	switch {
	case r.eof:
		return violation("it sent data after the end of its stream")
	case r.count == r.limit:
		return violation("it sent data without a credit")
	case announced != written || written == 0:
		return violation("it announced %d bytes and wrote %d", announced, written)
	case int64(written) > int64(room):
		return violation("it wrote %d bytes where %d were on offer", written, room)
	}
	r.count++
	h.arrived += int(written)
	if h.arrived == len(h.buf) {
		r.filled++
	}
	if r.mayGrow && written >= bulkMessage {
		r.bulk += int(written)
	}
	return nil
}

// replenish gives the peer receives, credits and buffers. A credit comes back when
// its message has arrived, read or not, so small writes can fill the buffer too.
func (c *Conn) replenish() {
	r := &c.rx
	if r.spent > 0 && c.err == nil {
		if err := c.ep.postReceives(r.spent); err != nil {
			c.end(translate(err))
		}
		r.spent = 0
	}
	for c.err == nil && !r.eof && !c.closed && !c.deviceClosing && c.tx.slots < sendSlots {
		offer := r.offered < r.drained+tableSize
		if !offer && r.limit-r.count > credits/2 {
			return
		}
		r.limit = r.count + credits
		if !offer {
			c.postEmpty(msgUpdate|message(r.limit), 0)
			return
		}
		_ = c.ep.outgrown.close() // its last half has been read, and it has no window to keep it open
		if r.mayGrow && r.bulk >= growAfter {
			r.mayGrow = false
			c.ep.growIn()
		}
		to := c.peer.table
		to.addr += r.offered % uint64(to.length) * spanSize
		r.offer(&c.ep.in).put(r.entry[:], c.peer.order)
		c.post(msgUpdate|message(r.limit), r.entry[:], to, verbs.SendInline)
	}
}
