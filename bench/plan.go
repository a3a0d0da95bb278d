package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goroce/goroce/bench/internal/measure"
)

// A section is a group of rows in the table.
type section struct {
	Title string
	Specs []measure.Spec
}

// makePlan decides what the command line asks for. s is as its flags have set it.
func (c *command) makePlan(s measure.Spec) (err error) {
	switch {
	case s.Net != measure.UDP && s.Net != measure.SHM && s.Net != measure.Sim:
		return fmt.Errorf("-net is %q, and must be %s, %s or %s", s.Net, measure.UDP, measure.SHM, measure.Sim)
	case c.rounds > maxRounds:
		return measure.Within("-rounds", c.rounds, 1, maxRounds)
	case c.has("listen") && (s.Test != "" || c.only("", "listen") != nil):
		return errors.New("-listen takes no test and no flags but those for profiles: the client chooses them")
	case c.has("listen"):
		return nil
	case s.Test == "":
		c.plan = overview()
		err = c.only("the overview", "connect", "duration", "json")
	case s.Test == "compare" && c.out.JSON && c.out.Markdown:
		return errors.New("give -json or -markdown, not both")
	case s.Test == "compare":
		c.rows, err = matchingRows(c.pattern)
		err = cmp.Or(c.only("compare", "duration", "json", "markdown", "only", "peers", "rounds"), err)
	case s.Test == "sweep":
		s.Conns, s.Type, c.out.LongNames = 0, "", c.peers
		c.plan, err = planSweep(s, c.sizes, c.peers)
		if c.has("rounds") {
			c.plan = slices.Repeat(c.plan, c.rounds)
		}
		err = cmp.Or(c.only("sweep", "connect", "duration", "json", "loss", "mtu", "net", "peers", "qps", "rcvbuf", "rounds", "size", "svg"), err)
	default:
		err = c.planTest(s)
	}
	if err == nil && c.has("connect") {
		err = c.keepRemote(s)
	}
	return err
}

// keepRemote cuts the plan down to what can run between hosts.
func (c *command) keepRemote(s measure.Spec) error {
	if s.Net != measure.UDP || s.OneCore || c.peers {
		return errors.New("-connect does not go with -net shm, -net sim, -onecore or -peers, which are for one host")
	}
	for i := range c.plan {
		c.plan[i].Specs = slices.DeleteFunc(c.plan[i].Specs, func(s measure.Spec) bool { return !measure.CrossesHosts(s) })
		c.plan[i].Title = strings.Replace(c.plan[i].Title, "two processes", "two hosts", 1)
	}
	return nil
}

func (c *command) planTest(s measure.Spec) error {
	t := measure.Find(s.Test)
	if t == nil || t.IsReference() {
		var names []string
		for _, t := range measure.Tests {
			names = append(names, t.Name)
		}
		return fmt.Errorf("unknown test %q: choose one of %s, or compare or sweep", s.Test, strings.Join(names, ", "))
	}
	c.out.Kind = t.Kind
	allowed := []string{"chain", "duration", "loss", "mtu", "onecore", "procs", "qps", "rcvbuf"}
	switch {
	case t.Kind == measure.Lookup:
		c.plan = []section{{Specs: slices.Clone(measure.KeySpecs)}}
		return c.only(t.Name, "duration", "json")
	case t.Kind == measure.Idle && s.Net == measure.Sim:
		return errors.New("-net sim does not apply to idle, which needs a process for each device")
	case t.Kind == measure.Idle:
		idle := measure.IdleSpec
		idle.Net = s.Net
		c.plan = []section{{Specs: []measure.Spec{idle}}}
		return c.only(t.Name, "duration", "json", "net")
	case t.Kind == measure.Connections: // from here on, s loses what does not apply to t
		allowed = []string{"conns", "iters", "loss", "type"}
		s.MTU, s.QPs, s.Chain, s.Iters = 0, 0, 0, cmp.Or(s.Iters, defaultIters)
	case t.Baseline != "":
		allowed = []string{"duration", "onecore", "procs"}
		s = measure.Spec{Test: t.Name, Net: s.Net, OneCore: s.OneCore, Procs: s.Procs}
	default:
		s.Conns, s.Type = 0, ""
	}
	if s.OneCore && s.Procs == 0 {
		s.Procs = 1 // as for a program started on one core
	}
	if err := c.only(t.Name, append(allowed, "connect", "json", "net", "size")...); err != nil {
		return err
	}
	if len(c.sizes) == 0 {
		c.sizes = measure.Sizes{measure.FitSize(t.Size, s.QPs, s.Chain)}
	}
	var specs []measure.Spec
	for _, s.Size = range c.sizes {
		if err := t.Validate(s); err != nil {
			return err
		}
		specs = append(specs, s)
		if t.Baseline != "" {
			specs = append(specs, with(s, func(s *measure.Spec) { s.Test, s.Net = t.Baseline, measure.TCP }))
		}
	}
	c.plan = []section{{Specs: specs}}
	return nil
}

// overview is what runs when no test is named.
func overview() []section {
	udp := verbsSections(measure.UDP, "between two processes")
	udp[0].Title += " (half a round trip; a whole one for read and atomic)"
	udp[0].Specs = append(udp[0].Specs, measure.Reference("udp_lat", 64), measure.Reference("tcp_lat", 64))
	udp[1].Specs = append(udp[1].Specs, measure.Reference("udp_bw", 64), measure.Reference("tcp_bw", 64))
	udp[2].Specs = append(udp[2].Specs, measure.Reference("udp_bw", 4*measure.KiB), measure.Reference("tcp_bw", measure.MiB))
	sections := append(udp, section{"Sockets between two processes (latency is half a round trip)", []measure.Spec{
		{Test: "socket_lat", Net: measure.UDP, Size: 64}, measure.Reference("tcp_rr", 64),
		{Test: "socket_bw", Net: measure.UDP, Size: measure.MiB}, measure.Reference("tcp_bw", measure.MiB),
	}})
	if measure.SHM.Available() {
		sections = append(sections, verbsSections(measure.SHM, "through shared memory")...)
	}
	sim := verbsSections(measure.Sim, "in process")
	sim[2].Specs = append(sim[2].Specs, measure.Reference("memmove", measure.MiB))
	return append(sections, sim...)
}

// verbsSections returns the latency, the message rate and the bandwidth of a network.
func verbsSections(net measure.Network, where string) []section {
	of := func(test string, size measure.Size) measure.Spec { return measure.Verbs(test, net, size) }
	chained := of("write_bw", 64)
	chained.Chain = 16
	return []section{
		{"Latency " + where, []measure.Spec{of("send_lat", 64), of("write_lat", 64), of("read_lat", 64), of("atomic_lat", measure.CounterSize)}},
		{"Message rate " + where, []measure.Spec{of("send_bw", 64), of("write_bw", 64), chained}},
		{"Bandwidth " + where, []measure.Spec{of("send_bw", measure.MiB), of("write_bw", measure.MiB), of("read_bw", measure.MiB)}},
	}
}

var sweepSizes = measure.Sizes{64, 256, measure.KiB, 4 * measure.KiB, 16 * measure.KiB, 64 * measure.KiB, 256 * measure.KiB, measure.MiB}

// planSweep returns the plan of a sweep over sizes, or the default ones if there are none.
// s has the flags for goroce's tests, which with the peers run over shm too. All take their
// turn at each size, so that a burst of other load does not land on one curve.
func planSweep(s measure.Spec, sizes measure.Sizes, withPeers bool) (plan []section, _ error) {
	if len(sizes) == 0 {
		sizes = sweepSizes
	}
	for _, panel := range panels {
		sec := section{Title: panel.title}
		for _, s.Size = range sizes {
			for _, curve := range panel.curves {
				s.Test = curve.test
				t, point := measure.Find(s.Test), s
				switch {
				case t.IsReference():
					point = measure.Reference(s.Test, s.Size)
				case curve.net == s.Net:
					if err := t.Validate(s); err != nil {
						return nil, err
					}
				case curve.net == measure.SHM && withPeers && measure.SHM.Available():
					point.Net, point.RcvBuf = measure.SHM, 0
				default:
					continue
				}
				sec.Specs = append(sec.Specs, point)
			}
		}
		plan = append(plan, sec)
	}
	return plan, nil
}
