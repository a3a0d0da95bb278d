package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport"
	"github.com/goroce/goroce/verbs"
)

func simSpec(t *test) spec {
	s := spec{Test: t.name, Net: netSim, Size: 1000, MTU: verbs.MTU256, QPs: 2, Chain: 1}
	if t.fixedSize {
		s.Size = t.size
	}
	return s
}

func (p *payload) memory() *payload { return p }

func (s *sideline) memory() *payload { return s.socketEnd.(interface{ memory() *payload }).memory() }

// A meddler is a client that does something else in place of each round but
// the warm-up, after which the buffers hold what was once the right data.
type meddler struct {
	client
	meddle func(c client, server end, m *meter) error
	server *end
	warm   bool
}

func (c *meddler) run(m *meter) error {
	if !c.warm {
		c.warm = true
		return c.client.run(m)
	}
	return c.meddle(c.client, *c.server, m)
}

func measureMeddled(ctx context.Context, honest *test, meddle func(client, end, *meter) error) (result, error) {
	var server end
	meddled := *honest
	meddled.server = func(s spec, n transport.Network) (_ end, err error) {
		server, err = honest.server(s, n)
		return server, err
	}
	meddled.client = func(s spec, n transport.Network) (client, error) {
		c, err := honest.client(s, n)
		return &meddler{client: c, meddle: meddle, server: &server}, err
	}
	r, err := (&rig{duration: time.Millisecond}).measureTest(ctx, &meddled, simSpec(honest))
	return r.(result), err
}

func TestVerificationCatchesWrongData(t *testing.T) {
	// flip changes one bit of what an end offers: its source, or a counter.
	flip := func(e end, at func(n int) int) {
		p := e.(interface{ memory() *payload }).memory()
		b := p.src
		if c, ok := e.(*counter); ok {
			b = c.dst
		}
		if len(b) > 0 {
			b[at(len(b))] ^= 1
		}
	}
	flipping := func(at func(int) int) func(client, end, *meter) error {
		return func(c client, server end, m *meter) error {
			flip(c, at)
			flip(server, at)
			return c.run(m)
		}
	}
	for name, meddle := range map[string]func(client, end, *meter) error{
		"first byte wrong": flipping(func(int) int { return 0 }),
		"last byte wrong":  flipping(func(n int) int { return n - 1 }),
		"nothing moved": func(_ client, _ end, m *meter) error {
			m.count(1)
			return nil
		},
		"source of another round": func(c client, _ end, m *meter) error {
			c.prepare(1)
			return c.run(m)
		},
	} {
		for _, test := range tests {
			if test.server == nil || test.kind == rest { // whose ends are those of write_bw
				continue
			}
			t.Run(name+"/"+test.name, func(t *testing.T) {
				_, err := measureMeddled(t.Context(), test, meddle)
				assert.ErrorIs(t, err, errWrongData)
			})
		}
	}
}

func TestVerificationCatchesInflatedCounts(t *testing.T) {
	for _, name := range []string{"send_lat", "write_lat", "atomic_lat", "send_bw"} {
		_, err := measureMeddled(t.Context(), find(tests, name), func(c client, _ end, m *meter) error {
			m.count(1)
			return c.run(m)
		})
		assert.ErrorContains(t, err, "the server counted", name)
	}
}

var garbage []byte

func TestAllocationsAreCounted(t *testing.T) {
	r, err := measureMeddled(t.Context(), find(tests, "read_lat"), func(c client, _ end, m *meter) error {
		err := c.run(m)
		for range 3 * m.ops {
			garbage = make([]byte, 64)
		}
		return err
	})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, *r.AllocsPerOp, 3.0)
}

func TestFigures(t *testing.T) {
	sum := &tally{ops: 100, elapsed: 40 * time.Microsecond, cost: cost{Allocs: 50}}
	for i := range time.Duration(100) {
		sum.trips.add(4 * (i + 1))
	}
	s := spec{Size: 2000}
	assert.Equal(t, result{
		spec: s, P50: figure(0.1), P90: figure(0.18), P99: figure(0.198), P999: figure(0.2), Max: figure(0.2),
		NsPerOp: 200, AllocsPerOp: figure(0.25),
	}, newResult(s, pingPong, sum), "a round trip is two messages")
	assert.Equal(t, result{
		spec: s, P50: figure(0.2), P90: figure(0.36), P99: figure(0.396), P999: figure(0.4), Max: figure(0.4),
		NsPerOp: 400, AllocsPerOp: figure(0.5),
	}, newResult(s, roundTrip, sum))
	assert.Equal(t, result{spec: s, GBPerS: figure(5), MmsgPerS: figure(2.5), NsPerOp: 400, AllocsPerOp: figure(0.5)},
		newResult(s, stream, sum))

	s.QPs, sum.shares, sum.cost.Resent = 3, []uint64{60, 0, 35}, 7
	assert.Equal(t, "3 QPs, 0 to 60 messages a QP, 7 packets resent", newResult(s, stream, sum).remarks())
}
