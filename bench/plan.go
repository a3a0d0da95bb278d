package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goroce/goroce/bench/internal/perftest"
	"github.com/goroce/goroce/verbs"
)

// makePlan decides what the command line asks for. s is as its flags have set it.
func (c *command) makePlan(s spec) (err error) {
	if s.Net != netUDP && s.Net != netSim {
		return fmt.Errorf("-net is %q, and must be %s or %s", s.Net, netUDP, netSim)
	}
	if c.rounds > maxRounds {
		return fmt.Errorf("-rounds is %d, and must be from 1 to %d", c.rounds, maxRounds)
	}
	switch {
	case c.stock:
		return c.planStock(s)
	case c.has("listen") && (s.Test != "" || c.only("", "listen") != nil):
		return errors.New("-listen takes no test and no flags but those for profiles, except with -perftest: the client chooses them")
	case c.has("listen"):
		return nil
	case s.Test == "":
		c.plan = overview()
		err = c.only("the overview", "connect", "duration", "json")
	case s.Test == "compare":
		return c.planCompare()
	case s.Test == "sweep":
		c.plan, err = c.planSweep(s)
		err = cmp.Or(c.only("sweep", "connect", "duration", "json", "loss", "mtu", "net", "peers", "qps", "rcvbuf", "rounds", "size", "svg"), err)
	default:
		err = c.planTest(s)
	}
	if err == nil && c.has("connect") {
		err = c.keepRemote(s)
	}
	return err
}

func (c *command) planCompare() (err error) {
	if c.json && c.markdown {
		return errors.New("give -json or -markdown, not both")
	}
	c.rows, err = chooseComparisons(c.pattern)
	return cmp.Or(c.only("compare", "duration", "json", "markdown", "only", "peers", "rounds"), err)
}

// keepRemote cuts the plan down to what can run between hosts.
func (c *command) keepRemote(s spec) error {
	if s.Net == netSim || s.OneCore || c.peers {
		return errors.New("-connect does not go with -net sim, -onecore or -peers, which are for one host")
	}
	for i := range c.plan {
		c.plan[i].specs = slices.DeleteFunc(c.plan[i].specs, func(s spec) bool { return !s.crossesHosts() })
		c.plan[i].title = strings.Replace(c.plan[i].title, "two processes", "two hosts", 1)
	}
	return nil
}

func (c *command) planTest(s spec) error {
	t := find(tests, s.Test)
	if t == nil {
		var names []string
		for _, t := range tests {
			names = append(names, t.name)
		}
		return fmt.Errorf("unknown test %q: choose one of %s, or compare or sweep", s.Test, strings.Join(names, ", "))
	}
	c.percentiles = t.kind == pingPong || t.kind == roundTrip
	allowed := []string{"chain", "duration", "loss", "mtu", "onecore", "procs", "qps", "rcvbuf"}
	switch {
	case t.kind == lookup:
		c.plan = []section{{specs: keySpecs()}}
		return c.only(t.name, "duration", "json")
	case t.kind == rest:
		c.plan = []section{{specs: []spec{idleSpec()}}}
		return c.only(t.name, "duration", "json")
	case t.kind == lifetime:
		allowed = []string{"conns", "iters", "loss", "type"}
	case t.baseline != "":
		allowed = []string{"duration", "onecore", "procs"}
	}
	if err := c.only(t.name, append(allowed, "connect", "json", "net", "size")...); err != nil {
		return err
	}
	if len(c.sizes) == 0 {
		c.sizes = sizeList{suitedSize(t.size, s.QPs, s.Chain)}
	}
	c.plan = make([]section, 1)
	for _, s.Size = range c.sizes {
		specs, err := specsOfSize(t, s)
		if err != nil {
			return err
		}
		c.plan[0].specs = append(c.plan[0].specs, specs...)
	}
	return nil
}

// specsOfSize checks s, clears what does not apply to t, and adds t's baseline.
func specsOfSize(t *test, s spec) ([]spec, error) {
	if t.kind == lifetime {
		s.MTU, s.QPs, s.Chain, s.Iters = 0, 0, 0, cmp.Or(s.Iters, defaultIters)
		return []spec{s}, s.validateConnect()
	}
	s.Conns, s.Type = 0, ""
	if s.OneCore && s.Procs == 0 {
		s.Procs = 1 // as for a program started on one core
	}
	if t.baseline == "" {
		return []spec{s}, s.validate(t)
	}
	ours := spec{Test: t.name, Net: s.Net, Size: s.Size, OneCore: s.OneCore, Procs: s.Procs}
	baseline := ours
	baseline.Test, baseline.Net = t.baseline, netTCP
	return []spec{ours, baseline}, s.validate(t)
}

// planStock gives s the defaults of perftest, so that the ends agree without flags.
func (c *command) planStock(s spec) error {
	stock, ok := perftest.Tests[s.Test]
	switch {
	case !ok:
		return fmt.Errorf("-perftest needs one of the tests %s", strings.Join(slices.Sorted(maps.Keys(perftest.Tests)), ", "))
	case c.has("listen") == c.has("connect"):
		return errors.New("-perftest needs either -listen or -connect")
	case len(c.sizes) > 1:
		return errors.New("-perftest needs a single -size")
	}
	s.Size, s.Iters = byteSize(stock.Size), cmp.Or(s.Iters, stock.Iters)
	if len(c.sizes) == 1 {
		s.Size = c.sizes[0]
	}
	t := find(tests, s.Test)
	specs, err := specsOfSize(t, s)
	c.plan, c.percentiles = []section{{specs: specs}}, t.kind != stream
	return cmp.Or(c.only("-perftest", "connect", "iters", "json", "listen", "loss", "mtu", "perftest", "rcvbuf", "size"), err)
}

// verbsSpec returns the spec of a verbs test with one QP and no faults.
func verbsSpec(test string, net network, size byteSize, chain int) spec {
	return spec{Test: test, Net: net, Size: size, MTU: verbs.MTU4096, QPs: 1, Chain: chain}
}
