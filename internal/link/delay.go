package link

import "github.com/goroce/goroce/internal/timers"

// A DelayLine holds a layer's packets, and whatever else it does late, until their times. Those with one
// time keep their order. Its zero value is empty, and the gate guards it.
type DelayLine struct {
	steps timers.Heap[func(Instant)]
}

// At has step called once that time has come.
func (d *DelayLine) At(at Instant, step func(now Instant)) {
	d.steps.Advance(&timers.Timer[func(Instant)]{Owner: step}, at)
}

// Hold has pass called with a copy of p once that time has come. It fails as [Packet.Detach] does.
func (d *DelayLine) Hold(at Instant, p *Packet, pass func(now Instant, one []Packet)) error {
	one := []Packet{*p}
	err := one[0].Detach()
	if err == nil {
		d.At(at, func(now Instant) { pass(now, one) })
	}
	return err
}

// Deadline returns the first of the times.
func (d *DelayLine) Deadline() Instant { return d.steps.Next() }

// Release makes the calls whose times are no later than until.
func (d *DelayLine) Release(now, until Instant) {
	for d.Deadline() <= min(until, Never-1) {
		d.steps.Pop()(now)
	}
}
