package fault

import "time"

// An Action is what a rule does to a packet.
type Action struct {
	effect      effect
	least, most time.Duration
	rate, queue int64
}

type effect uint8

const (
	pass effect = iota
	drop
	duplicate
	reorder
	corrupt
	delay
	limit
)

// Drop loses the packet.
func Drop() Action { return Action{effect: drop} }

// Duplicate delivers the packet twice.
func Duplicate() Action { return Action{effect: duplicate} }

// Reorder holds the packet until one to three later ones have come, or for
// a millisecond if they do not come.
func Reorder() Action { return Action{effect: reorder} }

// Corrupt flips one bit of the packet after its ICRC has been computed.
func Corrupt() Action { return Action{effect: corrupt} }

// Delay holds the packet for d, or until its sender closes.
func Delay(d time.Duration) Action { return Jitter(d, d) }

// longestDelay keeps sums of delays from overflowing.
const longestDelay = 365 * 24 * time.Hour

// Jitter holds the packet for a time between least and most, which reorders those
// that follow each other closely. A negative time counts as zero.
func Jitter(least, most time.Duration) Action {
	least, most = min(max(least, 0), longestDelay), min(max(most, 0), longestDelay)
	return Action{effect: delay, least: min(least, most), most: max(least, most)}
}

// RateLimit puts the packet through a link that carries so many bytes of UDP
// payload a second. A packet that finds more than queue bytes waiting for the link
// is lost, as are all if the rate is not positive. Each device has such a link to
// itself in each direction.
func RateLimit(bytesPerSecond, queue int64) Action {
	if bytesPerSecond <= 0 {
		return Drop()
	}
	return Action{effect: limit, rate: bytesPerSecond, queue: max(queue, 0)}
}

// transmission returns the time that n bytes take on a limited link.
func (a *Action) transmission(n int64) time.Duration {
	return time.Duration(min(float64(n)*float64(time.Second)/float64(a.rate), float64(longestDelay)))
}
