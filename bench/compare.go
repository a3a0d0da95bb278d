package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/goroce/goroce/bench/internal/measure"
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
