package fault

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goroce/goroce/internal/link"
	"github.com/goroce/goroce/transport/wire"
)

func TestARuleThatFuncAddsMeetsTheNextPacket(t *testing.T) {
	n := New(nil, nil)
	var added *Handle
	n.Add(Rule{Match: Match{Func: func(wire.Flow, wire.Packet) bool {
		if added == nil {
			added = n.Add(Rule{})
		}
		return false
	}}})
	path := &link.Path{}
	_, err := (&filter{net: n}).Send(0, []link.Packet{{Path: path}, {Path: path}, {Path: path}}, false)
	require.NoError(t, err)
	assert.Equal(t, 2, added.Hits())
}
