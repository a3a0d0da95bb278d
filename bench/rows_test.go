package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

func TestEveryComparisonCanBeRun(t *testing.T) {
	for _, s := range specsOf(allRows()) {
		require.NotNil(t, measure.Find(s.Test), s)
		if s.QPs > 0 {
			assert.NoError(t, measure.Find(s.Test).Validate(s), s)
		}
	}
}

func TestRatiosAreMediansOverTheRounds(t *testing.T) {
	row := func(work string, others ...string) Row {
		r := Row{work: work, spec: measure.Spec{Test: work}, metric: meanTime}
		for _, name := range others {
			r.others = append(r.others, beside(name, measure.Spec{Test: name}))
		}
		return r
	}
	results := map[measure.Spec][]measure.Result{}
	for name, times := range map[string][]float64{"a": {9, 100, 3}, "b": {3, 50, 0.5}, "c": {5}} {
		for _, ns := range times {
			results[measure.Spec{Test: name}] = append(results[measure.Spec{Test: name}], measure.Result{Figures: measure.Figures{"ns_per_op": ns}})
		}
	}
	got := ratios([]Row{row("a", "absent", "b"), row("c", "absent", "gone"), row("absent", "b")}, results)
	for markdown, want := range map[bool]string{
		false: "Work  goroce   Beside  Its figure  Ratio\n" +
			"a     9.00 ns  b       3.00 ns     3.00\n" +
			"c     5.00 ns  -       -           -\n",
		true: "| Work | goroce | Beside | Its figure | Ratio |\n| --- | --: | --- | --: | --: |\n" +
			"| a | 9.00 ns | b | 3.00 ns | 3.00 |\n| c | 5.00 ns | - | - | - |\n",
	} {
		var out strings.Builder
		require.NoError(t, (&printer{W: &out, Markdown: markdown}).printRatios(got))
		assert.Equal(t, want, out.String())
	}
}
