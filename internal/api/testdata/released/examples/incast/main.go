// Incast has 16 senders WRITE to one receiver through a simulated switch. It does so three times:
// with tail drop, with PFC, and with DCQCN on top of PFC. Meanwhile another host times small WRITEs
// to the same receiver.
//
//	incast [-seed n] [-svg FILE]
//
// All times are virtual, so one seed gives one result.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/goroce/goroce/transport/sim"
)

var policies = []struct {
	name   string
	policy sim.Policy
}{{"Tail drop", sim.TailDrop}, {"PFC", sim.PFC}, {"DCQCN", sim.PFC | sim.ECN}}

func main() {
	seed := flag.Uint64("seed", 1, "the `number` that decides which packets are marked")
	svg := flag.String("svg", "", "draw the rates and the queue in this `file`")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	results, err := run(*seed, os.Stdout)
	if err == nil && *svg != "" {
		err = os.WriteFile(*svg, chart(results), 0o666)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "incast:", err)
		os.Exit(1)
	}
}

func run(seed uint64, out io.Writer) (results []*result, err error) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Policy\tGoodput\tFairness\tp99, 16 KiB\tp99, 64 B\tDrops\tPauses\tMarks")
	for _, p := range policies {
		r, err := simulate(p.name, p.policy, seed)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.name, err)
		}
		results = append(results, r)
		fmt.Fprintf(table, "%s\t%.2f Gb/s\t%.3f\t%v\t%v\t%d\t%d\t%d\n", r.name, r.goodput, r.fairness,
			r.bulkP99.Round(100*time.Microsecond), r.probeP99.Round(time.Microsecond), r.drops, r.pauses, r.marks)
	}
	return results, table.Flush()
}
