package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

const maxRounds = 1000

// chooseComparisons returns those whose work matches the pattern.
func chooseComparisons(pattern string) ([]comparison, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	rows := slices.DeleteFunc(comparisons(), func(c comparison) bool { return !re.MatchString(c.ours.name) })
	if len(rows) == 0 {
		return nil, fmt.Errorf("-only is %q, which matches the work of no row", pattern)
	}
	return rows, nil
}

// compare measures all that its rows need once in each round, and prints the
// medians. A measurement that fails is left out of the table, and fails the
// command once the rest have been printed.
func (c *command) compare(ctx context.Context, w io.Writer) error {
	var specs []spec
	for _, row := range c.rows {
		for _, s := range []spec{row.ours.spec, row.beside.spec} {
			if s.Test != "" && !c.lacks(s) && !slices.Contains(specs, s) {
				specs = append(specs, s)
			}
		}
	}
	var failures error
	outcomes, dropped := map[spec][]outcome{}, map[spec]bool{}
	for round := range c.rounds {
		c.log.warnIfBusy(c.freeCores())
		for i, s := range specs {
			if dropped[s] {
				continue
			}
			c.log.stage = fmt.Sprintf("round %d of %d, measurement %d of %d: ", round+1, c.rounds, i+1, len(specs))
			r, err := c.measure(ctx, s)
			if err == nil {
				outcomes[s] = append(outcomes[s], r)
				continue
			}
			dropped[s], outcomes[s] = true, nil
			if errors.Is(err, errors.ErrUnsupported) {
				c.log.say("%v is left out: %v", s, err)
			} else {
				failures = errors.Join(failures, fmt.Errorf("%v: %w", s, err))
			}
		}
	}
	return errors.Join(c.printRatios(w, summarize(c.rows, outcomes)), failures)
}

// A ratio is one row of the result of compare.
type ratio struct {
	Work   string   `json:"work"`
	Unit   string   `json:"unit"`
	Goroce summary  `json:"goroce"`
	Beside string   `json:"beside,omitempty"`
	Other  *summary `json:"other,omitempty"`
	Ratio  *float64 `json:"ratio,omitempty"` // of the medians
}

type summary struct {
	Spec   spec      `json:"spec"`
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
}

func (r reading) summarize(outcomes []outcome) summary {
	s := summary{Spec: r.spec}
	for _, o := range outcomes {
		s.Rounds = append(s.Rounds, *figure(r.of(o)))
	}
	s.Median = *figure(median(s.Rounds))
	return s
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// summarize lets a work that has nothing beside it stand alone, once.
func summarize(rows []comparison, outcomes map[spec][]outcome) (ratios []ratio) {
	measured := func(r reading) bool { return len(outcomes[r.spec]) > 0 }
	for i, row := range rows {
		if !measured(row.ours) {
			continue
		}
		r := ratio{Work: row.ours.name, Unit: row.ours.unit, Goroce: row.ours.summarize(outcomes[row.ours.spec])}
		sameWork := func(c comparison) bool { return c.ours.name == r.Work }
		if measured(row.beside) {
			other := row.beside.summarize(outcomes[row.beside.spec])
			if r.Beside, r.Other = row.beside.name, &other; other.Median > 0 {
				r.Ratio = figure(r.Goroce.Median / other.Median)
			}
		} else if slices.IndexFunc(rows, sameWork) < i ||
			slices.ContainsFunc(rows, func(c comparison) bool { return sameWork(c) && measured(c.beside) }) {
			continue
		}
		ratios = append(ratios, r)
	}
	return ratios
}

func (r ratio) cells() []string {
	quantity := func(v float64) string { return cell(&v) + " " + r.Unit }
	if r.Other == nil {
		return []string{r.Work, quantity(r.Goroce.Median), absent, absent, absent}
	}
	return []string{r.Work, quantity(r.Goroce.Median), r.Beside, quantity(r.Other.Median), cell(r.Ratio)}
}

func (c *command) printRatios(w io.Writer, ratios []ratio) error {
	rows := [][]string{{"Work", "goroce", "Beside", "Its figure", "Ratio"}}
	for _, r := range ratios {
		if rows = append(rows, r.cells()); c.json {
			if err := json.NewEncoder(w).Encode(r); err != nil {
				return err
			}
		}
	}
	if c.json {
		return nil
	}
	before, between, after := "", "\t", "\n"
	if c.markdown {
		rows = slices.Insert(rows, 1, []string{"---", "--:", "---", "--:", "--:"})
		before, between, after = "| ", " | ", " |\n"
	}
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		if _, err := io.WriteString(aligned, before+strings.Join(row, between)+after); err != nil {
			return err
		}
	}
	return aligned.Flush()
}
