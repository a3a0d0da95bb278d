package verbstest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/goroce/goroce/internal/abi"
	"github.com/goroce/goroce/internal/audit"
	"github.com/goroce/goroce/internal/inside"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/verbs"
)

// Faults above the wire. Those on it are in Net.Faults.

// A Verb is a call that [Net.FailCall] can make fail.
type Verb string

// The verbs.
const (
	AllocPD           = Verb(audit.AllocPD)
	RegMR             = Verb(audit.RegMR) // RegMRIOVA and AllocMR too
	AllocMW           = Verb(audit.AllocMW)
	CreateCQ          = Verb(audit.CreateCQ)
	CreateCompChannel = Verb(audit.CreateCompChannel)
	CreateQP          = Verb(audit.CreateQP)
	CreateSRQ         = Verb(audit.CreateSRQ)
	CreateAH          = Verb(audit.CreateAH)
	Attach            = Verb(audit.Attach)
	Modify            = Verb(audit.Modify)   // Init, Connect and Ready too, and package cm's changes
	PostSend          = Verb(audit.PostSend) // BindMW too
	PostRecv          = Verb(audit.PostRecv) // to a QP or an SRQ
	Poll              = Verb(audit.Poll)     // Wait too
)

// FailCall makes the nth call of a verb on dev, counting from 1 and from now, do
// nothing and return an error that wraps err. Nil means ENOMEM.
func (n *Net) FailCall(dev *verbs.Device, verb Verb, nth int, err error) {
	n.t.Helper()
	switch {
	case !slices.Contains(audit.Verbs, audit.Verb(verb)):
		n.must(fmt.Errorf("FailCall: %q is not one of %q", verb, audit.Verbs))
	case nth < 1:
		n.must(fmt.Errorf("FailCall: nth is %d, and the next call is 1", nth))
	}
	n.record(dev).FailCall(audit.Verb(verb), nth, cmp.Or[error](err, syscall.ENOMEM))
}

func (n *Net) device(dev *verbs.Device) *qp.Device {
	n.t.Helper()
	n.record(dev)
	return inside.Device(dev)
}

func (n *Net) qp(q *verbs.QP) *qp.QP {
	n.t.Helper()
	inner := inside.QP(q)
	if inner == nil {
		n.must(errors.New("the QP is not from CreateQP"))
	}
	n.record(q.Device())
	return inner
}

// ForceStatus makes a request fail with status, and its QP with it, as a real
// failure would. It is the oldest in that queue with the ID, or else the next to
// be posted. A send fails when its turn comes, without being sent, and a receive
// when a message reaches it. Of sends that have left, only the oldest can be failed.
func (n *Net) ForceStatus(q *verbs.QP, queue verbs.Queue, id uint64, status verbs.Status) {
	n.t.Helper()
	switch {
	case status == verbs.StatusSuccess:
		n.must(errors.New("ForceStatus: success cannot be forced"))
	case queue != verbs.SendQueue && queue != verbs.RecvQueue:
		n.must(fmt.Errorf("ForceStatus: queue is %v, not verbs.SendQueue or verbs.RecvQueue", queue))
	case !n.qp(q).Force(queue == verbs.RecvQueue, id, abi.Status(status)):
		n.must(fmt.Errorf("ForceStatus: request %d has left already, behind another: force it before posting it", id))
	}
}

var errInjected = errors.New("the test raised this event")

// Raise queues an asynchronous event on dev. One that reports the failure of a QP
// moves that to the error state first; any other changes nothing else.
func (n *Net) Raise(dev *verbs.Device, event verbs.Event) {
	n.t.Helper()
	n.record(dev)
	switch event.Type {
	case verbs.EventQPFatal, verbs.EventQPRequestError, verbs.EventQPAccessError:
		event.Cause = cmp.Or(event.Cause, errInjected)
		n.qp(event.QP).Fail(event.Cause)
	}
	n.must(inside.Raise(dev, event))
}

// PortDown pulls dev's cable: it raises verbs.EventPortError, and loses all packets
// in both directions. QPs go on until they run out of retries.
func (n *Net) PortDown(dev *verbs.Device) {
	n.t.Helper()
	if n.device(dev).SetDown(true) {
		n.Raise(dev, verbs.Event{Type: verbs.EventPortError})
	}
}

// PortUp undoes [Net.PortDown], and raises verbs.EventPortActive.
func (n *Net) PortUp(dev *verbs.Device) {
	n.t.Helper()
	if n.device(dev).SetDown(false) {
		n.Raise(dev, verbs.Event{Type: verbs.EventPortActive})
	}
}

// Crash closes dev with no goodbye: no last ACK, and no word to the peers of its
// connections. Its address is free for another device.
func (n *Net) Crash(dev *verbs.Device) {
	n.t.Helper()
	n.device(dev).SetDown(true)
	n.must(dev.Close())
}

// Hold keeps the requests that are posted to dev from now on in their send queues,
// untouched and without timeouts, until [Net.Step] or [Net.Release]. On the fabric
// a request is otherwise done before its post returns, which hides the bugs of a
// program that does not wait for it. The device still serves its peers.
func (n *Net) Hold(dev *verbs.Device) {
	n.t.Helper()
	n.device(dev).SetHolding(true)
}

// Step lets the next count requests of a QP whose device is held go, whether they
// have been posted yet or not.
func (n *Net) Step(q *verbs.QP, count int) {
	n.t.Helper()
	if count < 0 {
		n.must(fmt.Errorf("Step: count is negative (%d)", count))
	}
	n.qp(q).Permit(count)
}

// Release undoes [Net.Hold].
func (n *Net) Release(dev *verbs.Device) {
	n.t.Helper()
	n.device(dev).SetHolding(false)
}
