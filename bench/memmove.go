package main

import (
	"context"

	"github.com/goroce/goroce/transport"
)

// A copier is the only end of the memmove baseline. It reads the clock after
// each copy, so it suits large sizes only.
type copier struct {
	solitary
	from, to payload
}

func newCopier(s spec, _ transport.Network) (client, error) {
	return &copier{
		from: payload{side: clientSide, src: make([]byte, s.Size)},
		to:   payload{side: serverSide, dst: make([]byte, s.Size)},
	}, nil
}

func (c *copier) prepare(seed uint64) {
	c.from.refill(seed)
	c.to.refill(seed)
}

func (c *copier) run(m *meter) error {
	for more := true; more; more = m.count(1) {
		copy(c.to.dst, c.from.src)
	}
	return nil
}

func (c *copier) verify(context.Context, uint64) error { return c.to.check() }
