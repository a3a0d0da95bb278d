package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"text/tabwriter"

	"github.com/goroce/goroce/bench/internal/measure"
	"github.com/goroce/goroce/verbs"
)

// A Ratio is one line of the result of compare.
type Ratio struct {
	Work   string   `json:"work"`
	Unit   string   `json:"unit"`
	Goroce *summary `json:"goroce"`
	Beside string   `json:"beside,omitempty"`
	Other  *summary `json:"other,omitempty"`
	Ratio  *float64 `json:"ratio,omitempty"` // the median of those of the rounds
}

// A summary is one figure of a spec, over the rounds.
type summary struct {
	Spec   measure.Spec `json:"spec"`
	Median float64      `json:"median"`
	Rounds []float64    `json:"rounds"`
}

// summarize returns nil if there are no results.
func summarize(results []measure.Result, m *metric) *summary {
	if len(results) == 0 {
		return nil
	}
	sum := &summary{Spec: results[0].Spec}
	for _, r := range results {
		sum.Rounds = append(sum.Rounds, measure.Round(m.of(r.Figures)))
	}
	sum.Median = median(sum.Rounds)
	return sum
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return measure.Round((sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2)
}

// specsOf returns what the rows need measured, without repeats.
func specsOf(rows []Row) (specs []measure.Spec) {
	for _, row := range rows {
		for _, o := range append([]Row{row}, row.others...) {
			if !slices.Contains(specs, o.spec) {
				specs = append(specs, o.spec)
			}
		}
	}
	return specs
}

// compare measures all that the rows need once in each round, and prints the
// medians. A measurement that fails is left out of the table, and fails the
// command once the rest have been printed.
func (c *command) compare(ctx context.Context) (failures error) {
	rows := slices.DeleteFunc(c.rows, func(row Row) bool { return c.Lacks(row.spec) })
	specs, results := slices.DeleteFunc(specsOf(rows), c.Lacks), map[measure.Spec][]measure.Result{}
	for round := range c.rounds {
		c.WarnIfBusy(c.FreeCores())
		for i, s := range specs {
			if len(results[s]) < round { // it has failed
				continue
			}
			c.Stage = fmt.Sprintf("round %d of %d, measurement %d of %d: ", round+1, c.rounds, i+1, len(specs))
			result, err := c.Measure(ctx, s)
			if err == nil {
				results[s] = append(results[s], result)
				continue
			}
			delete(results, s)
			if errors.Is(err, errors.ErrUnsupported) {
				c.Log.Printf("%v is left out: %v", s, err)
			} else {
				failures = errors.Join(failures, fmt.Errorf("%v: %w", s, err))
			}
		}
	}
	return errors.Join(c.out.printRatios(ratios(rows, results)), failures)
}

// ratios leaves out whatever has no results.
func ratios(rows []Row, results map[measure.Spec][]measure.Result) (all []Ratio) {
	for _, row := range rows {
		alone, before := Ratio{Work: row.work, Unit: row.metric.unit, Goroce: summarize(results[row.spec], row.metric)}, len(all)
		if alone.Goroce == nil {
			continue
		}
		for _, o := range row.others {
			r := alone
			r.Beside, r.Other = o.work, summarize(results[o.spec], cmp.Or(o.metric, row.metric))
			if r.Other == nil {
				continue
			}
			var each []float64
			for i, other := range r.Other.Rounds[:min(len(r.Other.Rounds), len(r.Goroce.Rounds))] {
				if other > 0 {
					each = append(each, r.Goroce.Rounds[i]/other)
				}
			}
			if len(each) > 0 {
				ratio := median(each)
				r.Ratio = &ratio
			}
			all = append(all, r)
		}
		if len(all) == before {
			all = append(all, alone)
		}
	}
	return all
}

func (p *printer) printRatios(ratios []Ratio) (err error) {
	if p.JSON {
		for _, r := range ratios {
			err = cmp.Or(err, json.NewEncoder(p.W).Encode(r))
		}
		return err
	}
	format, rule := "%s\t%s\t%s\t%s\t%s\n", ""
	if p.Markdown {
		format, rule = "| %s | %s | %s | %s | %s |\n", "| --- | --: | --- | --: | --: |\n"
	}
	text := fmt.Sprintf(format, "Work", "goroce", "Beside", "Its figure", "Ratio") + rule
	for _, r := range ratios {
		other, ratio := absent, absent
		if r.Other != nil {
			other = threeDigits(r.Other.Median) + " " + r.Unit
		}
		if r.Ratio != nil {
			ratio = threeDigits(*r.Ratio)
		}
		text += fmt.Sprintf(format, r.Work, threeDigits(r.Goroce.Median)+" "+r.Unit, cmp.Or(r.Beside, absent), other, ratio)
	}
	aligned := tabwriter.NewWriter(p.W, 0, 0, 2, ' ', 0)
	_, err = io.WriteString(aligned, text)
	return cmp.Or(err, aligned.Flush())
}

// A metric is one figure of a result.
type metric struct {
	unit string
	of   func(measure.Figures) float64
}

func figure(key, unit string) *metric {
	return &metric{unit, func(f measure.Figures) float64 { return f[key] }}
}

var (
	latency   = figure("p50_us", "µs")
	meanTime  = figure("ns_per_op", "ns")
	rate      = figure("mmsg_per_s", "Mmsg/s")
	bandwidth = figure("gb_per_s", "GB/s")
	allocs    = figure("allocs_per_op", "allocs/op")
	leastWork = figure("least_per_qp", "messages")
	mostWork  = figure("most_per_qp", "messages")
	idleHeap  = figure("heap_bytes_per_qp", "B")
	idleCPU   = &metric{"% of a core", func(f measure.Figures) float64 {
		return max(f["client_cpu_us"], f["server_cpu_us"]) / f["idle_s"] / 1e4
	}}
)

// A Row is a figure of goroce that compare prints, once beside each of the others
// that could be measured, or else alone. Those are rows too, whose work is their name.
type Row struct {
	work   string
	spec   measure.Spec
	metric *metric // in one of the others, nil for the same
	others []Row
}

// matchingRows returns the rows of compare whose work matches the pattern.
func matchingRows(pattern string) ([]Row, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	rows := slices.DeleteFunc(allRows(), func(r Row) bool { return !re.MatchString(r.work) })
	if len(rows) == 0 {
		return nil, fmt.Errorf("-only is %q, which matches the work of no row", pattern)
	}
	return rows, nil
}

// allRows returns the rows of compare, in order. A new row is one more call of add;
// a new workload, baseline, floor or peer for it is one more entry in the catalog of package measure.
// A spec that several rows share is measured once.
func allRows() (rows []Row) {
	add := func(work string, s measure.Spec, m *metric, others ...Row) {
		rows = append(rows, Row{work, s, m, others})
	}
	send, small, large := overUDP("send_lat", 64), overUDP("write_bw", 64), overUDP("write_bw", measure.MiB)

	add("64 B SEND, half round trip", send, latency,
		reference("udp_pingpong_spin_2proc", "udp_lat", 64), ucx("ucx_send", 64), reference("libfabric (mean)", "fi_send", 64))
	add("64 B READ, round trip", overUDP("read_lat", 64), latency, ucx("ucx_read", 64))
	add("Fetch-add, round trip", overUDP("atomic_lat", measure.CounterSize), latency, ucx("ucx_fadd", measure.CounterSize))
	add("64 B WRITEs, singly", small, rate, ucx("ucx_write", 64))
	add("64 B WRITEs, chains of 16", with(small, func(s *measure.Spec) { s.Chain = 16 }), rate, ucx("ucx_write", 64))
	add("16 KiB WRITEs", overUDP("write_bw", 16*measure.KiB), bandwidth, beside("4 KiB WRITEs", overUDP("write_bw", 4*measure.KiB)))
	add("64 KiB WRITEs", overUDP("write_bw", 64*measure.KiB), bandwidth, ucx("ucx_write", 64*measure.KiB))
	add("1 MiB READs", overUDP("read_bw", measure.MiB), bandwidth, ucx("ucx_read_bw", measure.MiB))
	add("1 MiB WRITEs", large, bandwidth, floor("udp_4k_gso_iovec_roce", measure.OffloadedPacket), ucx("ucx_write", measure.MiB))
	add("1 MiB WRITEs, MTU 1024", with(large, func(s *measure.Spec) { s.MTU = verbs.MTU1024 }), bandwidth, beside("MTU 4096", large))
	for _, loss := range []measure.Fraction{0.001, 0.01} {
		add(fmt.Sprintf("1 MiB WRITEs, %v loss", loss), with(large, func(s *measure.Spec) { s.Loss = loss }), bandwidth, beside("no loss", large))
	}
	for _, qps := range []int{1000, 10000} {
		oneLarge := with(large, func(s *measure.Spec) { s.RcvBuf = measure.DefaultRcvBuf })
		one := with(oneLarge, func(s *measure.Spec) { s.Size = measure.FitSize(s.Size, qps, 1) })
		many := with(one, func(s *measure.Spec) { s.QPs = qps })
		add(fmt.Sprintf("%d QPs, %v WRITEs, %v buffer", qps, many.Size, many.RcvBuf), many, bandwidth,
			beside("one QP", one), beside("one QP, 1 MiB", oneLarge))
		many.Size /= 16 // so that each has many turns in a round
		add(fmt.Sprintf("%d QPs, %v WRITEs, the least served", qps, many.Size), many, leastWork, Row{work: "the most served", spec: many, metric: mostWork})
	}
	add("64 B SEND, both on one core", with(send, func(s *measure.Spec) { s.OneCore, s.Procs = true, 1 }), latency, beside("unconfined", send))
	add("64 B SEND, GOMAXPROCS=1", with(send, func(s *measure.Spec) { s.Procs = 1 }), latency, beside("unconfined", send))
	socket := measure.Spec{Test: "socket_bw", Net: measure.UDP, Size: measure.MiB}
	add("Socket, 1 MiB Writes", socket, bandwidth, beside("1 MiB WRITEs", large))

	const tcpPingPong = "tcp_pingpong_netpoll_2proc"
	busy := func(s measure.Spec) measure.Spec { return with(s, func(s *measure.Spec) { s.Busy = true }) }
	add("Busy host, 64 B SEND, mean", busy(send), meanTime, beside(tcpPingPong, busy(measure.Reference("tcp_rr", 64))))
	add("Busy host, socket, 1 MiB Writes", busy(socket), bandwidth, beside("tcp_stream_1m", busy(measure.Reference("tcp_bw", measure.MiB))))

	add("goroce run, 64 B ib_send_lat", measure.Reference("ib_send_lat", 64), latency, reference(tcpPingPong, "tcp_rr", 64))
	add("goroce run, 1 MiB ib_write_bw", measure.Reference("ib_write_bw", measure.MiB), bandwidth,
		reference("process_vm_writev_1m", "process_vm_writev", measure.MiB))

	add("shm, 64 B SEND, half round trip", measure.Verbs("send_lat", measure.SHM, 64), latency, reference("ucx_shm_send_lat_64b", "ucx_shm_send", 64))
	add("shm, 64 B SENDs, chains of 16", with(measure.Verbs("send_bw", measure.SHM, 64), func(s *measure.Spec) { s.Chain = 16 }), rate,
		reference("ucx_shm_send_rate_64b", "ucx_shm_send_bw", 64))
	add("shm, 64 KiB SENDs", measure.Verbs("send_bw", measure.SHM, 64*measure.KiB), bandwidth, reference("ucx_shm_send_bw_64k", "ucx_shm_send_bw", 64*measure.KiB))
	add("shm, 1 MiB SENDs", measure.Verbs("send_bw", measure.SHM, measure.MiB), bandwidth, reference("ucx_shm_send_bw_1m", "ucx_shm_send_bw", measure.MiB))

	add("In process, 64 B WRITE posted and polled", measure.Verbs("write_poll", measure.Sim, 64), meanTime, floor("chan_pingpong", 0))
	add("In process, 1 MiB WRITEs", measure.Verbs("write_bw", measure.Sim, measure.MiB), bandwidth, reference("memmove_1m", "memmove", measure.MiB))
	for _, s := range measure.KeySpecs {
		if s.Regions == 1 {
			add("Check of "+s.Conditions(), s, meanTime, floor("key_lockfree_2g", 0))
		}
	}
	add("Allocations of a 64 B SEND", send, allocs)
	add("Allocations of a 64 B WRITE", small, allocs)
	add("Heap of an idle QP", measure.IdleSpec, idleHeap)
	add("CPU of an idle device", measure.IdleSpec, idleCPU)
	return rows
}

func overUDP(test string, size measure.Size) measure.Spec {
	return measure.Verbs(test, measure.UDP, size)
}

func with(s measure.Spec, change func(*measure.Spec)) measure.Spec {
	change(&s)
	return s
}

func beside(name string, s measure.Spec) Row { return Row{work: name, spec: s} }

func reference(name, test string, size measure.Size) Row {
	return beside(name, measure.Reference(test, size))
}

func floor(test string, size measure.Size) Row { return reference(test, test, size) }

func ucx(test string, size measure.Size) Row { return reference("UCX", test, size) }
