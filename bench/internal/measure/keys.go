package measure

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/goroce/goroce/mr"
)

const (
	keyRegionSize = 4096
	probeSize     = 64
	// probesPerCount checks are made between two readings of the clock.
	probesPerCount = 1 << 14
	// leastProbes hides the cost of starting on the list again, and fits the
	// first-level cache.
	leastProbes = 512
)

// KeySpecs are the runs of the keys test, the only part of bench that uses package mr.
var KeySpecs = []Spec{
	{Test: "keys", Regions: 1},
	{Test: "keys", Regions: 1, Checkers: 2},
	{Test: "keys", Regions: 1, Registering: true},
	{Test: "keys", Regions: 1, Checkers: 2, Registering: true},
	{Test: "keys", Regions: 1_000_000},
}

// A probe is an access that its key allows.
type probe struct {
	addr uint64
	key  mr.Key
}

func keys(e *env) Result {
	table := mr.NewTable(rand.Uint64())
	pd, mem := table.NewPD(), make([]byte, keyRegionSize) // shared, since a check does not touch it
	probes := make([]probe, e.Spec.Regions)
	for i := range probes {
		r, err := table.Register(pd, mem, mr.LocalWrite|mr.RemoteWrite)
		if err != nil {
			e.record(err)
			return Result{}
		}
		probes[i] = probe{r.Addr() + rand.Uint64N(keyRegionSize-probeSize), r.Key()}
	}
	// They are in random order and read in sequence, so that the cache misses are the table's.
	rand.Shuffle(len(probes), func(i, j int) { probes[i], probes[j] = probes[j], probes[i] })
	for len(probes) < leastProbes {
		probes = slices.Repeat(probes, 2)
	}

	var contenders []func() error
	for range e.Spec.Checkers - 1 {
		contenders = append(contenders, func() error { return checkKeys(table, pd, probes) })
	}
	if e.Spec.Registering {
		contenders = append(contenders, func() error {
			r, err := table.Register(pd, mem, mr.LocalWrite)
			if err != nil {
				return err
			}
			return table.Deregister(r)
		})
	}
	next := 0
	check := func() (err error) {
		for left := probesPerCount; left > 0 && err == nil; {
			batch := probes[next:min(next+left, len(probes))]
			err = checkKeys(table, pd, batch)
			left, next = left-len(batch), (next+len(batch))%len(probes)
		}
		return err
	}
	return e.measure(work{
		run:    e.countChecks(check, contenders...),
		verify: func(uint64) error { return verifyKeys(table, pd, probes[:min(len(probes), probesPerCount)]) },
	})
}

// countChecks returns a run that repeats check, which makes probesPerCount checks.
// Meanwhile each of the contenders is called in a loop.
func (e *env) countChecks(check func() error, contenders ...func() error) func(*meter) error {
	run := inBatches(probesPerCount, check)
	return func(m *meter) error {
		var stop atomic.Bool
		for _, contender := range contenders {
			e.spawn(func() error {
				err := contender()
				for err == nil && !stop.Load() {
					err = contender()
				}
				return err
			})
		}
		err := run(m)
		stop.Store(true)
		return errors.Join(err, e.join())
	}
}

func checkKeys(table *mr.Table, pd mr.PD, probes []probe) error {
	for _, p := range probes {
		if _, err := table.Check(p.key, pd, mr.RemoteWrite, p.addr, probeSize); err != nil {
			return err
		}
	}
	return nil
}

// verifyKeys shows on a sample that the check finds the right region, and that it
// is not one that passes everything.
func verifyKeys(table *mr.Table, pd mr.PD, sample []probe) error {
	for _, p := range sample {
		if r, err := table.Check(p.key, pd, mr.RemoteWrite, p.addr, probeSize); err != nil || r.Key() != p.key {
			return fmt.Errorf("%w: key %v does not lead to its region", errWrongData, p.key)
		}
		if _, err := table.Check(p.key.Next(), pd, mr.RemoteWrite, p.addr, probeSize); err == nil {
			return fmt.Errorf("%w: key %v passed, though it was never issued", errWrongData, p.key.Next())
		}
	}
	return nil
}
