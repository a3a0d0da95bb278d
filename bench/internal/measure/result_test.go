package measure

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFigures(t *testing.T) {
	e := &env{Spec: Spec{Size: 2000}}
	m := &meter{env: e, ops: 100, elapsed: 40 * time.Microsecond, client: cost{Allocs: 20}, server: cost{Allocs: 30}}
	for i := range time.Duration(100) {
		m.trips.add(4 * (i + 1))
	}
	for kind, want := range map[Kind]Figures{
		PingPong:  {"p50_us": 0.1, "p90_us": 0.18, "p99_us": 0.198, "p99_9_us": 0.2, "max_us": 0.2, "ns_per_op": 200, "allocs_per_op": 0.25},
		RoundTrip: {"p50_us": 0.2, "p90_us": 0.36, "p99_us": 0.396, "p99_9_us": 0.4, "max_us": 0.4, "ns_per_op": 400, "allocs_per_op": 0.5},
		Stream:    {"gb_per_s": 5, "mmsg_per_s": 2.5, "ns_per_op": 400, "allocs_per_op": 0.5},
	} {
		e.kind = kind
		assert.Equal(t, Result{Spec: e.Spec, Figures: want}, m.result())
	}

	e.kind, e.Spec.QPs, m.shares, m.client.Resent, m.server.Resent = Stream, 3, []uint64{60, 0, 35}, 3, 4
	assert.Subset(t, m.result().Figures, Figures{"least_per_qp": 0, "most_per_qp": 60, "resent_pkts": 7})
}
