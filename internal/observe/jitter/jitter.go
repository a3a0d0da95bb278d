// Package jitter wraps a network so that its devices take seeded times over each step, in any way
// that the specification allows. A layer delays the packets that arrive, a sink the showing of
// completions, and a QP's observer the fetching of requests and the answering of READs.
package jitter

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/goroce/goroce/internal/errs"
	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/internal/timers"
)

const (
	// Usual is a longest delay that is ample for a program to get ahead, and draws few resends.
	Usual = time.Millisecond
	// Most is the greatest that a network takes.
	Most = time.Second
)

// Check tests a longest delay, which is called name.
func Check(name string, longest time.Duration) error {
	if longest < 0 || longest > Most {
		return errs.Invalid.Errorf("%s is %v, not from zero to %v", name, longest, Most)
	}
	return nil
}

type network struct {
	inner   link.Network
	seed    uint64
	longest time.Duration
	devices atomic.Uint64
}

// Wrap returns inner with delays of up to longest, which has passed Check. Zero adds none.
func Wrap(inner link.Network, seed uint64, longest time.Duration) link.Network {
	if longest == 0 {
		return inner
	}
	return &network{inner: inner, seed: seed, longest: longest}
}

func (n *network) Attach(req link.Request) (*link.Link, error) {
	l, err := n.inner.Attach(req)
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	fmt.Fprint(hash, n.seed, n.devices.Add(1)) // not the address, whose port the system may choose
	d := &Device{random: rand.New(rand.NewPCG(n.seed, hash.Sum64())), longest: n.longest, lastArrival: map[uint32]link.Instant{}}
	l.AckDelay = 3 * n.longest // for a request, the fetching of its answer, and that answer
	l.SpinStopsClock = timers.InBubble()
	l.Wrap(n, d, &d.Layer)
	return l, nil
}
