package main

import (
	"errors"
	"slices"
	"time"

	"github.com/goroce/goroce/transport/sim"
	"github.com/goroce/goroce/verbs"
)

const (
	numSenders = 16
	lineRate   = 10 * sim.Gbps

	bulkSize, bulkDepth = 16 << 10, 32
	probeSize           = 64

	duration = 200 * time.Millisecond
	warmUp   = 50 * time.Millisecond // which the figures leave out, and the chart shows
	// The program polls after each step. It notes the queue and the rates less often.
	step, queuePeriod, ratePeriod = 10 * time.Microsecond, 500 * time.Microsecond, 5 * time.Millisecond
)

// A result is what one policy has given. Rates are in Gb/s.
type result struct {
	name string
	// fairness is Jain's index: 1 if the senders have equal rates, and 1/16 if one has it all.
	goodput, fairness    float64
	bulkP99, probeP99    time.Duration
	drops, pauses, marks uint64

	rates [numSenders][]float64 // in each ratePeriod
	queue []float64             // bytes at the receiver's port, after each queuePeriod
}

func simulate(name string, policy sim.Policy, seed uint64) (*result, error) {
	fabric := sim.New(&sim.Config{Seed: seed, Stepped: true, Model: sim.Switch(lineRate, time.Microsecond, policy)})
	var devices verbs.DeviceSet
	defer devices.Close()
	c, err := newCluster(&devices, &verbs.Config{Network: fabric})
	if err != nil {
		return nil, err
	}
	r := &result{name: name}
	for now := step; now <= duration; now += step {
		if err := errors.Join(fabric.Advance(step), c.serve(now > warmUp)); err != nil {
			return nil, err
		}
		if now%queuePeriod == 0 {
			r.queue = append(r.queue, float64(fabric.Port(c.receiver.dev.Addr()).Queued))
		}
		if now%ratePeriod == 0 {
			for i, s := range c.senders[:numSenders] {
				r.rates[i] = append(r.rates[i], gbps(s.done, ratePeriod))
				s.done = 0
			}
		}
	}

	var bulk []time.Duration
	var squares float64
	for _, s := range c.senders[:numSenders] {
		rate := gbps(len(s.latencies), duration-warmUp)
		r.goodput += rate
		squares += rate * rate
		bulk = append(bulk, s.latencies...)
	}
	r.fairness = r.goodput * r.goodput / (numSenders * squares)
	r.bulkP99, r.probeP99 = p99(bulk), p99(c.senders[numSenders].latencies)
	for _, port := range fabric.Ports() {
		r.drops += port.Drops
		r.pauses += port.Pauses
		r.marks += port.Marks
	}
	return r, nil
}

func gbps(writes int, in time.Duration) float64 {
	return float64(writes) * bulkSize * 8 / float64(in.Nanoseconds())
}

func p99(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return duration // none has got through
	}
	slices.Sort(times)
	return times[len(times)*99/100]
}
