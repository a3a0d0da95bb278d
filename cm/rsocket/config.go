package rsocket

import (
	"cmp"
	"time"

	"github.com/goroce/goroce/cm"
	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/ibcm"
	"github.com/goroce/goroce/qp"
	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

// Config holds the options of a connection, or of all those of a listener. The
// zero value works, and a nil pointer stands for it.
type Config struct {
	// PeerUDPPort is the UDP port of the device that [Dial] calls, if the address
	// names none. Zero means 4791, where Linux and cards are.
	PeerUDPPort uint16

	// ReceiveBuffer is the most bytes that the peer can write before this side
	// reads, and SendBuffer the most that await the peer's acknowledgement. Each
	// is from 4 KiB to 256 MiB. Zero means 256 KiB at first, and 2 MiB once that
	// direction carries a bulk transfer. A buffer never shrinks, and one whose size
	// is given never grows.
	ReceiveBuffer, SendBuffer int

	// Timeout is how long the peer may be silent before the connection fails,
	// and how long closing waits for its next acknowledgement. Zero means 30 s.
	Timeout time.Duration
	// KeepAlive is as in [cm.Params]: zero has the peer's device probed, a positive
	// period this connection, and a negative value nothing. It and Timeout are at
	// most 19 hours.
	KeepAlive time.Duration

	// Backlog is the most connections that a listener holds ahead of Accept, half-open
	// ones included. Further clients wait in [Dial]. Zero means 64, and the most is 65536.
	Backlog int
}

const (
	smallestBuffer = 4 << 10
	defaultBuffer  = 256 << 10
	grownBuffer    = 2 << 20
	largestBuffer  = 256 << 20
)

// firstSize returns the size at which a buffer starts.
func firstSize(configured int) int { return cmp.Or(configured, defaultBuffer) }

// settle checks what a caller gave, and returns cfg with its defaults filled in, but for the buffers'.
func settle(dev *verbs.Device, cfg *Config) (Config, error) {
	c := *cmp.Or(cfg, &Config{})
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.Backlog, c.PeerUDPPort = cmp.Or(c.Backlog, 64), cmp.Or(c.PeerUDPPort, wire.Port)
	if dev != nil && !dev.Addr().IsValid() {
		return c, invalid("dev is not a device from verbs.Open")
	}
	return c, cmp.Or(
		inRange("Timeout", c.Timeout, 0, qp.LongestTimeout),
		inRange("KeepAlive", max(0, c.KeepAlive), 0, qp.LongestTimeout),
		checkSize("ReceiveBuffer", firstSize(c.ReceiveBuffer), smallestBuffer, largestBuffer),
		checkSize("SendBuffer", firstSize(c.SendBuffer), smallestBuffer, largestBuffer),
		checkSize("Backlog", c.Backlog, 1, ibcm.MaxBacklog),
	)
}

func checkSize(name string, v, least, most int) error {
	if v > most {
		return errs.Limit.Errorf("%s is %v, more than %v", name, v, most)
	}
	return inRange(name, v, least, most)
}

func inRange[N int | time.Duration](name string, v, least, most N) error {
	if v < least || v > most {
		return invalid("%s is %v, not in %v..%v", name, v, least, most)
	}
	return nil
}

// params returns what a side that says h asks of the connection manager.
func (c Config) params(h hello) *cm.Params {
	const none = -1 // the protocol has no READs or atomics
	return &cm.Params{Data: h.encode(), InitiatorDepth: none, ResponderResources: none, Timeout: c.Timeout, KeepAlive: c.KeepAlive}
}
