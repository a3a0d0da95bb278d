package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/bench/internal/measure"
)

func TestRemarks(t *testing.T) {
	r := measure.Result{Spec: measure.Spec{Test: "write_bw", QPs: 3}, Figures: measure.Figures{"least_per_qp": 0, "most_per_qp": 60, "resent_pkts": 7}}
	assert.Equal(t, "3 QPs, 0 to 60 messages a QP, 7 packets resent", remarks(r))
}

func TestTheFirstFailureIsShown(t *testing.T) {
	var table strings.Builder
	require.NoError(t, (&printer{W: &table, Kind: measure.Connections}).Print("", measure.Result{
		Spec: measure.Spec{Test: "connect"}, Figures: measure.Figures{"failed": 3}, FirstFailure: "rejected",
		Client: new(measure.HostReport), Server: new(measure.HostReport),
	}))
	assert.Contains(t, table.String(), "first failure: rejected")
}
