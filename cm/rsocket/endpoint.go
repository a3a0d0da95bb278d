package rsocket

import (
	"encoding/binary"
	"slices"

	"github.com/goroce/goroce/verbs"
)

// The queues are most of what a connection holds besides its buffers: a send
// slot costs some 350 bytes with its completion, and a receive slot 140.
const (
	sendSlots = 12
	// credits is the number of data messages that the peer may have under way.
	credits = 20
	// spareReceives is for the messages that take no credit. A side that takes no
	// completions can be sent two offers, two returns of credits and two control messages.
	spareReceives = 6
	receiveSlots  = credits + spareReceives
	cqDepth       = sendSlots + receiveSlots
	// maxInline is the longest message that bypasses the send buffer.
	maxInline = 64
)

// tableOrder is the byte order that this side asks for, whatever the host's.
var tableOrder = binary.LittleEndian

// An endpoint is the verbs objects of one connection. It has a PD to itself, so
// its peer can reach no other's memory even with the right key.
type endpoint struct {
	shared *sharedDevice // nil on a device of the caller's
	cq     *verbs.CQ
	qp     *verbs.QP
	// The peer can write in and table at any time.
	in, table region
	// out is not registered, as each key costs its device some bytes long after. A
	// half-open connection has none.
	out []byte

	closers []func() error // of the objects, in the order made
}

type region struct {
	*verbs.MR
	buf []byte
}

// open makes the objects, with the receives posted. The watcher of dev will call
// c when the CQ fires. After an error, call close.
func (e *endpoint) open(dev *verbs.Device, cfg Config, c *Conn) error {
	w, err := watch(dev, c)
	if err != nil {
		return err
	}
	e.closers = append(e.closers, func() error { return w.unwatch(c) })
	pd, err := dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, pd.Close)

	e.in, err = e.expose(pd, cfg.ReceiveBuffer/tableSize*tableSize)
	if err != nil {
		return err
	}
	e.table, err = e.expose(pd, tableSize*spanSize)
	if err != nil {
		return err
	}

	e.cq, err = dev.CreateCQ(cqDepth, &verbs.CQConfig{Channel: w.channel, UserData: c})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, e.cq.Close)
	e.qp, err = pd.CreateQP(verbs.QPConfig{
		Type: verbs.RC, SendCQ: e.cq, RecvCQ: e.cq, MaxSendWR: sendSlots, MaxRecvWR: receiveSlots, MaxInline: maxInline,
	})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, e.qp.Close)
	if err := e.qp.Init(); err != nil {
		return err
	}
	return e.postReceives(receiveSlots)
}

func (e *endpoint) expose(pd *verbs.PD, size int) (region, error) {
	buf := make([]byte, size)
	mr, err := pd.RegMR(buf, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	if err == nil {
		e.closers = append(e.closers, mr.Close)
	}
	return region{mr, buf}, err
}

// emptyReceives have no memory, as a WRITE takes only the slot.
var emptyReceives [receiveSlots]verbs.RecvWR

func (e *endpoint) postReceives(n int) error { return e.qp.PostRecv(emptyReceives[:n]...) }

// half returns the part of the receive buffer that is offered i-th.
func (e *endpoint) half(i uint64) span {
	size := uint64(e.halfSize())
	return span{e.in.Addr() + i%tableSize*size, e.in.RKey(), uint32(size)}
}

func (e *endpoint) halfSize() int { return len(e.in.buf) / tableSize }

func (e *endpoint) hello() hello {
	return hello{order: tableOrder, credits: credits, table: span{e.table.Addr(), e.table.RKey(), tableSize}, buffer: e.half(0)}
}

// takeOffer returns entry i of the table and clears it, so that no offer counts twice.
func (e *endpoint) takeOffer(i int) (s span) {
	entry := e.table.buf[i*spanSize:][:spanSize]
	e.table.Do(func() {
		s = parseSpan(entry, tableOrder)
		clear(entry)
	})
	return s
}

// close lets go of the buffers too, as the connection manager refers to the
// connection, through its QP, until the end of timewait.
func (e *endpoint) close() {
	for _, closeObject := range slices.Backward(e.closers) {
		_ = closeObject() // fails only for an object in use, and its users have gone first
	}
	e.shared.release()
	*e = endpoint{}
}
