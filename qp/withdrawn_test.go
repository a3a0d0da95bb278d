package qp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/transport/wire"
	"github.com/goroce/goroce/verbs"
)

func TestDuplicateReadGetsNothingOnceTheQPWithholdsReads(t *testing.T) {
	s := newScript(t, wide)
	s.inject(s.read(0, 0, 8))
	s.expect("the first answer", response(wire.ReadResponseOnly, 0, 8, 1))
	require.NoError(t, s.QP.Modify(verbs.QPAttr{Access: verbs.AccessRemoteWrite}, verbs.AttrAccess))
	s.inject(s.read(0, 0, 8))
	s.expect("no bytes", ack(0, wire.NAKAccess, 1))
	assert.Equal(t, verbs.StateRTS, s.QP.State())
}
