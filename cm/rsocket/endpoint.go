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
	pd     *verbs.PD
	cq     *verbs.CQ
	qp     *verbs.QP
	// The peer can write these at any time. outgrown is the earlier in, while half of it is on offer.
	in, outgrown, table region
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
	e.pd, err = dev.AllocPD(&verbs.PDConfig{LocalDMAKey: true})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, e.pd.Close, e.in.close, e.outgrown.close, e.table.close)

	e.in, err = e.expose(firstSize(cfg.ReceiveBuffer) / tableSize * tableSize)
	if err != nil {
		return err
	}
	e.table, err = e.expose(tableSize * spanSize)
	if err != nil {
		return err
	}

	e.cq, err = dev.CreateCQ(cqDepth, &verbs.CQConfig{Channel: w.channel, UserData: c})
	if err != nil {
		return err
	}
	e.closers = append(e.closers, e.cq.Close)
	e.qp, err = e.pd.CreateQP(verbs.QPConfig{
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

func (e *endpoint) expose(size int) (region, error) {
	buf := make([]byte, size)
	mr, err := e.pd.RegMR(buf, verbs.AccessLocalWrite|verbs.AccessRemoteWrite)
	return region{mr, buf}, err
}

// close deregisters r, unless it is zero, and makes it so.
func (r *region) close() (err error) {
	if r.MR != nil {
		err = r.Close()
	}
	*r = region{}
	return err
}

// emptyReceives have no memory, as a WRITE takes only the slot.
var emptyReceives [receiveSlots]verbs.RecvWR

func (e *endpoint) postReceives(n int) error { return e.qp.PostRecv(emptyReceives[:n]...) }

// half returns the part of a receive buffer that is offered i-th, and its name for the peer.
func (r *region) half(i uint64) ([]byte, span) {
	size := uint64(len(r.buf) / tableSize)
	start := i % tableSize * size
	return r.buf[start:][:size], span{r.Addr() + start, r.RKey(), uint32(size)}
}

// growIn replaces the receive buffer, unless the device has no region to spare.
func (e *endpoint) growIn() {
	grown, err := e.expose(grownBuffer)
	if err == nil {
		e.in, e.outgrown = grown, e.in
	}
}

func (e *endpoint) hello() hello {
	_, first := e.in.half(0)
	return hello{order: tableOrder, credits: credits, table: span{e.table.Addr(), e.table.RKey(), tableSize}, buffer: first}
}

// takeOffer returns entry i of the table and clears it, so that no offer counts twice.
func (e *endpoint) takeOffer(i int) (s span) {
	entry := e.table.buf[i*spanSize:][:spanSize]
	e.table.DoAwake(func() {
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
