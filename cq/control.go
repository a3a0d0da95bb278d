package cq

import "github.com/goroce/goroce/internal/errs"

// A Control is the rules of a CQ that do not depend on where its entries are kept: when it
// overruns, and when it fires. A [Sink] has one, and guards it with its own lock.
type Control struct {
	// OnOverrun is called when the CQ overruns, and OnFire when it is armed and fires. Neither may block.
	OnOverrun func(error)
	OnFire    func()

	reserved int
	armed    arming
	err      error // once set, the CQ takes no more entries
}

type arming uint8

const (
	disarmed arming = iota
	forSolicited
	forAny
)

// Arm has the CQ fire at the next completion: any, or only one that is solicited, has failed
// or is lost. It never narrows an arming.
func (k *Control) Arm(solicitedOnly bool) {
	if solicitedOnly {
		k.armed = max(k.armed, forSolicited)
	} else {
		k.armed = forAny
	}
}

// Reserve keeps room for c in a CQ of that depth, with so many entries unpolled. If there is
// none, c is lost, and the CQ has overrun and fails for good.
func (k *Control) Reserve(c *Completion, unpolled, depth int) error {
	if k.err != nil || unpolled+k.reserved >= depth {
		return k.lose(c, depth)
	}
	k.reserved++
	return nil
}

func (k *Control) lose(c *Completion, depth int) error {
	if k.err == nil {
		k.err = errs.Overrun.Errorf("CQ overrun: all %d entries were unpolled when request %d of QP %v completed; "+
			"make the CQ as deep as the queues that use it", depth, c.ID, c.Source.QPN)
		k.OnOverrun(k.err)
	}
	if k.armed != disarmed {
		k.fire()
	}
	return k.err
}

// Added says that c has taken the room that was kept for it, and can be polled.
func (k *Control) Added(c *Completion) {
	k.reserved--
	if k.armed == forAny || k.armed == forSolicited && (c.Solicited || c.Status != Success) {
		k.fire()
	}
}

func (k *Control) fire() {
	k.armed = disarmed
	k.OnFire()
}

// CheckResize tests that a CQ with so many entries unpolled fits in a new depth.
func (k *Control) CheckResize(depth, unpolled int) error {
	if depth < unpolled+k.reserved {
		return errs.Invalid.Errorf("depth is %d, but %d completions are unpolled", depth, unpolled+k.reserved)
	}
	return nil
}
