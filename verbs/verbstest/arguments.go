package verbstest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/goroce/goroce/internal/observe"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// The checks of what helpers are given. With no test to fail, they can only panic.

func given(t TB) TB {
	if v := reflect.ValueOf(t); t == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		panic("verbstest: t is nil")
	}
	return t
}

func (n *Net) made() bool { return n != nil && n.t != nil }

func (n *Net) test() TB {
	if !n.made() {
		panic("verbstest: the Net is not from NewNet")
	}
	return n.t
}

func (e *End) made() bool { return e != nil && e.Net.made() }

func (e *End) test() TB {
	if !e.made() {
		panic("verbstest: the End is not from NewEnd or NewPair")
	}
	return e.Net.t
}

func (p *Peer) made() bool { return p != nil && p.net != nil }

func (p *Peer) test() TB {
	if !p.made() {
		panic("verbstest: the Peer is not from NewPeer")
	}
	return p.net.t
}

const noPeer = "peer is not an End from NewEnd or NewPair"

// checkPeer fails the test unless e and peer can be connected. Two networks have the
// same addresses, so a QP would otherwise talk to a stranger or to itself.
func (e *End) checkPeer(peer *End) {
	e.Net.t.Helper()
	e.Net.require(peer.made(), noPeer)
	e.Net.require(peer.Net == e.Net, "peer is an End of another Net")
}

// live returns the record of a device of n that is still open.
func (n *Net) live(dev *verbs.Device) *observe.Device {
	n.t.Helper()
	record := n.observer(dev)
	open := slices.ContainsFunc(record.Open(), func(o observe.Object) bool { return o.Name == record })
	n.require(open, "the device at %v is closed", record.Addr)
	return record
}

// named tells a constant from any other number, which prints as "Type(99)".
func named(text string) bool { return !strings.HasSuffix(text, ")") }

func checkEvent(dev *verbs.Device, event verbs.Event) error {
	switch {
	case !named(event.Type.String()):
		return fmt.Errorf("event.Type is %v, not one of package verbs", event.Type)
	case event.QP != nil && (event.CQ != nil || event.SRQ != nil), event.CQ != nil && event.SRQ != nil:
		return errors.New("event has more than one of QP, CQ and SRQ")
	case event.QP != nil && event.QP.Device() != dev:
		return errors.New("event.QP is not of that device")
	}
	return nil
}

// checkPacket refuses what no datagram could carry, and the fabric would all the same.
func checkPacket(p *wire.Packet) error {
	if p.Size() > wire.MaxSize {
		return fmt.Errorf("is longer than the %d bytes that RoCE allows", wire.MaxSize)
	}
	if (p.DestQP|p.SrcQP|p.MSN)>>24 != 0 {
		return fmt.Errorf("has DestQP %#x, SrcQP %#x and MSN %#x, and each has 24 bits", p.DestQP, p.SrcQP, p.MSN)
	}
	return nil
}
