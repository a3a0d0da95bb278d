package main

import (
	"fmt"

	"github.com/goroce/goroce/bench/internal/floors"
	"github.com/goroce/goroce/verbs"
)

// A metric is one figure of an outcome.
type metric struct {
	unit string
	of   func(outcome) float64
}

var (
	latency   = metric{"µs", func(o outcome) float64 { return *o.(result).P50 }}
	meanTime  = metric{"ns", func(o outcome) float64 { return o.(result).NsPerOp }}
	rate      = metric{"Mmsg/s", func(o outcome) float64 { return 1e3 / o.(result).NsPerOp }}
	bandwidth = metric{"GB/s", func(o outcome) float64 { return float64(o.(result).Size) / o.(result).NsPerOp }}
	allocs    = metric{"allocs/op", func(o outcome) float64 { return *o.(result).AllocsPerOp }}
	leastWork = metric{"messages", func(o outcome) float64 { return float64(*o.(result).LeastPerQP) }}
	mostWork  = metric{"messages", func(o outcome) float64 { return float64(*o.(result).MostPerQP) }}
	idleHeap  = metric{"B", func(o outcome) float64 { return float64(o.(idleResult).HeapPerQP) }}
	idleCPU   = metric{"% of a core", func(o outcome) float64 {
		r := o.(idleResult)
		return float64(max(r.ClientCPU, r.ServerCPU)) / r.IdleS / 1e4
	}}
)

// A reading is a metric of a spec, under the name that it has in the table.
type reading struct {
	name string
	spec spec
	metric
}

// A comparison is one row of compare. Beside is zero for a figure that stands alone.
type comparison struct{ ours, beside reading }

func comparisons() (rows []comparison) {
	type other struct {
		name string
		spec spec
	}
	add := func(work string, s spec, m metric, others ...other) {
		for _, o := range others {
			rows = append(rows, comparison{reading{work, s, m}, reading{o.name, o.spec, m}})
		}
		if len(others) == 0 {
			rows = append(rows, comparison{ours: reading{work, s, m}})
		}
	}
	udp := func(test string, size byteSize) spec { return verbsSpec(test, netUDP, size, 1) }
	with := func(s spec, change func(*spec)) spec {
		change(&s)
		return s
	}
	ucx := func(test string, size byteSize) other { return other{"UCX", spec{Test: test, Net: netTCP, Size: size}} }
	floor := func(name string, size byteSize) other { return other{name, spec{Test: name, Size: size}} }
	send, small, large := udp("send_lat", 64), udp("write_bw", 64), udp("write_bw", mib)

	add("64 B SEND, half round trip", send, latency,
		other{"udp_pingpong_spin_2proc", spec{Test: "udp_lat", Net: netUDP, Size: 64}},
		ucx("ucx_send", 64), other{"libfabric (mean)", spec{Test: "fi_send", Net: netUDP, Size: 64}})
	add("64 B READ, round trip", udp("read_lat", 64), latency, ucx("ucx_read", 64))
	add("Fetch-add, round trip", udp("atomic_lat", counterSize), latency, ucx("ucx_fadd", counterSize))
	add("64 B WRITEs, singly", small, rate, ucx("ucx_write", 64))
	add("64 B WRITEs, chains of 16", verbsSpec("write_bw", netUDP, 64, 16), rate, ucx("ucx_write", 64))
	add("64 KiB WRITEs", udp("write_bw", 64*kib), bandwidth, ucx("ucx_write", 64*kib))
	add("1 MiB READs", udp("read_bw", mib), bandwidth, ucx("ucx_read_bw", mib))
	add("1 MiB WRITEs", large, bandwidth, floor("udp_4k_gso_iovec_roce", floors.PacketSize), ucx("ucx_write", mib))
	add("1 MiB WRITEs, MTU 1024", with(large, func(s *spec) { s.MTU = verbs.MTU1024 }), bandwidth, other{"MTU 4096", large})
	for _, loss := range []fraction{0.001, 0.01} {
		add(fmt.Sprintf("1 MiB WRITEs, %v loss", loss), with(large, func(s *spec) { s.Loss = loss }), bandwidth, other{"no loss", large})
	}
	for _, qps := range []int{1000, 10000} {
		one := with(udp("write_bw", suitedSize(mib, qps, 1)), func(s *spec) { s.RcvBuf = pinnedBuffer })
		many := with(one, func(s *spec) { s.QPs = qps })
		add(fmt.Sprintf("%d QPs, %v WRITEs, %v buffer", qps, one.Size, pinnedBuffer), many, bandwidth, other{"one QP", one},
			other{"one QP, 1 MiB", with(one, func(s *spec) { s.Size = mib })})
		many.Size /= 16 // so that each has many turns in a round
		rows = append(rows, comparison{
			reading{fmt.Sprintf("%d QPs, %v WRITEs, the least served", qps, many.Size), many, leastWork}, reading{"the most served", many, mostWork},
		})
	}
	add("64 B SEND, both on one core", with(send, func(s *spec) { s.OneCore, s.Procs = true, 1 }), latency, other{"unconfined", send})
	add("64 B SEND, GOMAXPROCS=1", with(send, func(s *spec) { s.Procs = 1 }), latency, other{"unconfined", send})

	add("In process, 64 B WRITE posted and polled", verbsSpec("write_poll", netSim, 64, 1), meanTime, floor("chan_pingpong", 0))
	add("In process, 1 MiB WRITEs", verbsSpec("write_bw", netSim, mib, 1), bandwidth, other{"memmove_1m", spec{Test: "memmove", Size: mib}})
	for _, s := range keySpecs() {
		if s.Regions == 1 {
			add("Check of "+remark(s), s, meanTime, floor("key_lockfree_2g", 0))
		}
	}
	add("Allocations of a 64 B SEND", send, allocs)
	add("Allocations of a 64 B WRITE", small, allocs)
	add("Heap of an idle QP", idleSpec(), idleHeap)
	add("CPU of an idle device", idleSpec(), idleCPU)
	return rows
}
